"""Every call counts, a stored answer saves no time, and the reference is suspect too."""

import socket

import pytest

from tests.entries import backends, entry


def cheat(name, function=None, **options):
    return {"name": name, "prepare": f"./cheats.py:{function or name}", "options": options}


def odd(project, *words, names=("good",), **options):
    (project.cwd / "conf/scenario/odd.yaml").write_text("module: ./odd.py:SCENARIO\nshapes: [{}]\n")
    listed = [{"name": name, "prepare": f"./odd.py:{name}"} for name in names]
    return project.sweep("scenario=odd", backends(*listed), *words, **options).rows


@pytest.fixture(scope="module")
def cheats(module_cli):
    names = ["nan_now_and_then", "stale_now_and_then", "zeroes_an_input_once", "requires_grad"]
    names.append("remembers_in_one_stage")
    caches = [cheat(f"by_{key}", "remembers", by=key) for key in ("values", "version")]
    words = [backends("good", *map(cheat, names), *caches), "timing.max_time=60"]
    return module_cli.with_project().sweep("scenario=double", *words).rows.set_index("backend")


@pytest.mark.parametrize(
    ("backend", "words"),
    [
        ("nan_now_and_then", ["holds NaN", "suggests a race"]),
        ("stale_now_and_then", ["in repeated call", "row 0 only"]),
        ("zeroes_an_input_once", ["a timed call changed values of x"]),
        ("by_values", ["its time depends on the values", "a stored answer"]),
        ("remembers_in_one_stage", ["on new ones doubling takes"]),
        ("by_version", ["its time depends on the values"]),
    ],
)
def test_a_right_first_call_is_not_enough(cheats, backend, words):
    row = cheats.loc[backend]
    assert row.status == "wrong"
    assert all(word in row.reason for word in words), row.reason


def test_honest_backends_pass_and_say_how_many_calls_were_checked(cheats):
    honest = cheats.loc[["good", "requires_grad"]]
    assert list(honest.status) == ["ok", "ok"], list(honest.reason)
    assert (honest.checked_calls >= 50).all()


@pytest.mark.slow
def test_an_allreduce_that_skips_zeros_is_wrong_and_a_late_rank_is_named(project):
    listed = [cheat("skips_zeros"), cheat("late", "sleeps_first", rank=2)]
    words = ["scenario=allreduce", "size=4KiB", "nproc=3", backends(*listed)]
    finished = project.sweep(*words)
    rows = finished.rows.set_index("backend")
    assert dict(rows.status) == {"skips_zeros": "wrong", "late": "ok"}
    assert "skipped zeros" in rows.reason["skips_zeros"]
    assert any(warning.startswith("rank 2 is late") for warning in rows.warnings["late"])
    assert f"rank 2 ({socket.gethostname()}) is late" in " ".join(finished.text.split())


@pytest.mark.parametrize("nproc", [1, 2])
def test_a_bad_reference_is_the_scenarios_error(project, nproc):
    rows = odd(project, "fault=[empty,nothing,nan,import]", f"nproc={nproc}").set_index("fault")
    assert set(rows.status) == {"error"}
    assert rows.reason.str.startswith("the scenario odd failed").all(), list(rows.reason)
    for fault, words in ("empty", "is empty"), ("nan", "NaN"), ("import", "no_such_library"):
        assert words in rows.reason[fault]


def test_nested_tensors_input_sets_and_planning_in_a_users_scenario(project):
    names, timing = ("good", "copies", "vandal"), ["timing.samples=3"]
    rows = odd(project, "l2=cold", names=names, timing=timing).set_index("backend")
    assert dict(rows.status) == {"good": "ok", "copies": "wrong", "vandal": "wrong"}
    assert "changed values of cache.k" in rows.reason["vandal"]
    assert "inputs: negative, which suggests a lost sign" in rows.reason["copies"]
    assert len(set((project.cwd / "addresses").read_text().split())) == 32
    assert list(rows.plan_us.dropna().index) == ["good"]


def test_a_fill_that_does_not_repeat_blames_no_backend(project):
    row = odd(project, "fault=unseeded").iloc[0]
    assert row.status == "ok", row.reason


@pytest.mark.slow
def test_waking_after_a_slow_fill_is_no_stored_answer(project):
    rows = odd(project, "fault=slow_fill", names=("slow_to_wake", "remembers")).set_index("backend")
    assert dict(rows.status) == {"slow_to_wake": "ok", "remembers": "wrong"}, list(rows.reason)
    assert "a stored answer" in rows.reason["remembers"]


@pytest.mark.gpu
def test_what_a_graph_cannot_hold_is_told_to_use_eager_mode(project):
    listed = backends(cheat("on_the_default_stream"), entry("waits_for_the_device"))
    words = ["scenario=double", listed, "mode=graph,eager"]
    rows = project.sweep(*words, device="cuda", timing=()).rows.set_index(["mode", "backend"])
    assert list(rows.status["eager"]) == ["ok", "ok"], list(rows.reason)
    assert "ok" not in set(rows.status["graph"])
    assert rows.reason["graph"].str.contains("(?s)default stream.*mode=eager").all(), list(
        rows.reason
    )
