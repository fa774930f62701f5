"""What a report concludes."""

import pytest


def test_the_winner_and_its_geometric_mean(make, command):
    rows = [
        make.row(backend, time, {"batch": batch})
        for batch, times in ((1, (20, 10)), (2, (80, 10)))
        for backend, time in zip(("sdpa", "mine"), times, strict=True)
    ]
    said = command("report", make.save(rows))
    assert "mine is fastest on every shape. mine is 4.00x as fast as sdpa" in said.prose
    assert said.line("2") == ["80.0", "10.0*", "8.00x"]
    assert said.line("mine") == ["2", "2", "0", "4.00x", "2.00x", "8.00x"]


@pytest.mark.parametrize(
    ("time", "options"), [(99, {}), (90, {"cv": 0.3}), (90, {"cv": 0.3, "samples": 4})]
)
def test_a_difference_within_the_noise_is_a_tie(make, command, time, options):
    run = make.save([make.row("sdpa", 100, **options), make.row("mine", time, **options)])
    assert "No backend is clearly fastest" in command("report", run).prose
    [entry] = command("report", run, "--format=dispatch").json
    assert (entry["backend"], entry["tie"], entry["tied_with"]) == ("mine", True, ["sdpa"])


@pytest.mark.parametrize(
    "flaw", [{"kind": "bound"}, {"kind": "approximate"}, {"shared_gpu": True}, {"status": "wrong"}]
)
def test_only_checked_exact_rows_win(make, command, flaw):
    run = make.save([make.row("sdpa", 100), make.row("other", 125), make.row("cheat", 1, **flaw)])
    assert "sdpa is fastest" in command("report", run).prose
    [entry] = command("report", run, "--format", "dispatch").json
    assert (entry["backend"], entry["runner_up"], entry["margin"]) == ("sdpa", "other", 1.25)


def test_a_shared_gpu_names_no_winner(make, command):
    run = make.save(make.allreduce(shared_gpu=True))
    said = command("report", run)
    assert "No winner is named: the ranks shared a GPU" in said.prose
    assert not any(text in said.out for text in ("*", "Crossover", "peaks", "speedup"))
    assert {entry["backend"] for entry in command("report", run, "--format=dispatch").json} == {
        None
    }


def test_the_crossover(make, command):
    said = command("report", make.save(make.allreduce(4) + make.allreduce(8)))
    assert "size: triton wins up to 512 KiB, and torch from 1 MiB (4 ranks; 8 ranks)" in said.prose
    assert "busbw peaks at 395 GB/s, with torch at 8 ranks, size=64 MiB" in said.prose


@pytest.mark.parametrize(("status", "crosses"), [("unsupported", True), ("crashed", False)])
def test_a_failure_is_no_crossover(make, command, status, crosses):
    rows = [make.row("sdpa", 20, {"batch": batch}) for batch in (1, 2)]
    rows += [make.row("mine", 10), make.row("mine", None, {"batch": 2}, status=status)]
    assert ("Crossover" in command("report", make.save(rows)).prose) == crosses


def test_the_roofline_and_the_stages(make, command):
    said = command("report", make.save(make.attention() + make.ulysses()))
    assert "33% to 86% of the roofline, and is furthest from it at qwen2_7b, batch=1" in said.prose
    assert "attention 78% to 88%" in said.prose
    assert said.line("20000", "sdpa") == ["0.444", "2.42", "0.154", "3.02"]


def test_runs_are_never_mixed(make, command):
    before = make.save([make.row("sdpa", 100), make.row("mine", 200)], "before")
    after = make.save([make.row("sdpa", 400), make.row("mine", 300)], "after")
    entries = command("report", before, after, "--format=dispatch").json
    assert [(entry["run_id"], entry["backend"]) for entry in entries] == [
        ("before", "sdpa"),
        ("after", "mine"),
    ]


def test_a_point_that_is_there_twice_is_shown_twice(make, command):
    said = command("report", make.save([make.row("sdpa", 100), make.row("sdpa", 300)]))
    assert (said.line("1"), said.line("2")) == (["100"], ["300"])


def test_one_backend_races_itself_in_several_settings(make, command):
    rows = [make.row("mine", n, backend_options=f'{{"block": {n}}}') for n in (64, 128)]
    assert "mine(block=64) is fastest" in command("report", make.save(rows)).prose


def series(make, **times):
    """Each backend's times at batch 1, 2, 4, ...; a status in place of a time."""
    return make.save(
        [
            make.row(name, None, {"batch": 2**power}, status=time)
            if isinstance(time, str)
            else make.row(name, time, {"batch": 2**power})
            for name, own in times.items()
            for power, time in enumerate(own)
        ]
    )


@pytest.mark.parametrize(
    ("mine", "expected"),
    [
        ([5, 20], "mine wins at 1, and sdpa at 2."),
        ([5, 10, 5, 20], "mine wins up to 4, and sdpa from 8."),
        (["wrong", 5, 5, 20, 10], "mine wins at 2 to 4, and sdpa at 8."),
        ([5, "wrong", 5, 20], "mine wins at 1, mine at 4, and sdpa from 8."),
        ([5, 5, "unsupported"], "mine wins up to 2, and sdpa from 4, where mine did not run."),
    ],
)
def test_a_crossover_claims_no_shape_that_was_not_won(make, command, mine, expected):
    said = command("report", series(make, sdpa=[10] * len(mine), mine=mine))
    assert f"Crossover in batch: {expected}" in said.prose


def test_repeats_of_a_point_are_no_axis(make, command):
    rows = [make.row(*pair) for pair in [("sdpa", 10), ("mine", 5), ("sdpa", 10), ("mine", 20)]]
    assert "Crossover" not in command("report", make.save(rows)).prose


def test_shapes_without_a_contest_are_told_apart(make, command):
    said = command("report", series(make, sdpa=[10, 10, "oom"], mine=[20, "unsupported", "oom"]))
    assert "fastest on 2 of 3 shapes; on 1, no other exact backend has a time." in said.prose


def test_wins_are_not_stretched_over_the_shapes_between_them(make, command):
    said = command("report", series(make, sdpa=[10] * 8, mine=[5, 20, 5, 5, 20, 20, 20, 20]))
    assert "at 3 of the 4 shapes with batch=1 to 8" in said.prose


def test_a_backend_that_is_there_for_another_scenario_is_passed_over(make, command):
    idle = make.row("paged", None, status="unsupported", reason="it does not serve decode")
    run = make.save([make.row("sdpa", 10), idle])
    assert not any(word in command("report", run).out for word in ("unsupported", "the only"))
    assert len(command("report", run, "--format=json").json) == 2
    assert "None of these backends serves" in command("report", run, "--where=backend=paged").prose
    assert command("compare", run, run, "--format=json").json["counts"] == {"same": 1}
    assert command("compare", make.save([make.row("paged", 10)], "before"), run).status == 1


def test_a_baseline_without_a_time_is_pointed_out(make, command):
    run = make.save([make.row("sdpa", 10), make.row("mine", None, status="oom")])
    said = command("report", run, "--baseline=mine")
    assert "No speedups in decode: mine has no time there." in said.prose


def test_the_ends_of_the_roofline_are_readable(make, command):
    rows = [make.row("sdpa", 10, {"batch": n}, roofline_pct=p) for n, p in ((1, 2e-5), (2, 102.0))]
    said = command("report", make.save(rows))
    assert "<0.01% to 102% of the roofline" in said.prose and "no hard limit" in said.prose
