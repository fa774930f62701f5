"""A fault costs its own row and no other."""

import pytest

from tests.entries import backends, entry


def faulty(how, name=None, **options):
    return entry(name or how, "faulty", how=how, **options)


@pytest.fixture(scope="module")
def one_rank(module_cli):
    faults = [faulty(how, call=1) for how in ("raise", "segfault", "exit", "memory", "hang")]
    later = [faulty("raise", "raise_later", call=4), faulty("torchrun")]
    odd = [faulty("fork"), faulty("tell"), entry("staged", stage="median"), "careless"]
    words = ["scenario=double", backends("good", *faults, *later, *odd, "also_good"), "timeout=4"]
    return module_cli.with_project().sweep(*words, "baseline=good", "env.HUB_TOKEN=hunter2222")


@pytest.fixture(scope="module")
def three_ranks(module_cli):
    faults = [faulty(how, rank=1, call=4) for how in ("raise", "segfault", "quit", "hang")]
    others = [faulty("decline", rank=2), faulty("raise", "all_raise"), entry("slow", rank=2)]
    others.append(entry("unclean", how="raise", rank=1))
    words = ["scenario=double", backends("good", *faults, *others), "nproc=3", "timeout=5"]
    return module_cli.with_project().sweep(*words)


@pytest.mark.parametrize(
    ("backend", "status", "words"),
    [
        ("raise", "error", ["ValueError: the kernel is on fire", "first call", "in _fail"]),
        ("raise_later", "error", ["while being timed"]),
        ("segfault", "crashed", ["rank 0", "SIGSEGV", "in _fail"]),
        ("exit", "crashed", ["exit(3)"]),
        ("memory", "oom", ["allocate"]),
        ("hang", "timeout", ["timeout=4 s", "in _spin_for_good"]),
        ("torchrun", "crashed", ["torchrun is killed"]),
        ("fork", "crashed", ["SIGSEGV"]),
        ("tell", "error", ["no entry with $HUB_TOKEN"]),
        ("staged", "error", ["rename the stage 'median'"]),
    ],
)
def test_a_fault_on_one_rank_gets_its_status_and_its_cause(one_rank, backend, status, words):
    row = one_rank.rows.set_index("backend").loc[backend]
    assert row.status == status
    assert all(word in row.reason for word in words), row.reason
    assert row[["median_us", "speedup"]].isna().all()


def test_the_backends_around_the_faults_are_timed_together(one_rank):
    rows = one_rank.rows.set_index("backend")
    assert one_rank.returncode == 1
    assert len(rows) == 13
    first, last = rows.loc["good"], rows.loc["also_good"]
    assert (first.status, last.status) == ("ok", "ok")
    assert last.started_at < first.ended_at
    assert last.speedup == pytest.approx(first.median_us / last.median_us)
    assert "Traceback" not in one_rank.text
    assert rows.backend_detail["careless"] == "torch.float32"


@pytest.mark.slow
def test_a_backend_that_ends_just_too_late_pays_for_it_and_not_the_next(project):
    words = [backends(entry("late", seconds=2.25), entry("next", "late", seconds=0.8)), "timeout=2"]
    finished = project.sweep("scenario=double", *words)
    assert finished.statuses == {"late": {"timeout"}, "next": {"ok"}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "status", "start"),
    [
        ("raise", "error", "rank 1: ValueError"),
        ("segfault", "crashed", "rank 1: died of SIGSEGV"),
        ("quit", "crashed", "rank 1: exited with status 0"),
        ("hang", "timeout", "rank 1: no end within"),
        ("decline", "unsupported", "rank 2: not my kind of shape"),
        ("all_raise", "error", "all ranks: ValueError"),
        ("unclean", "error", "rank 1: ValueError: the kernel is on fire (while cleaning up)"),
    ],
)
def test_the_rank_at_fault_is_named_and_not_those_that_waited(three_ranks, backend, status, start):
    row = three_ranks.rows.set_index("backend").loc[backend]
    assert row.status == status
    assert row.reason.startswith(start), row.reason


@pytest.mark.slow
def test_a_sample_is_the_slowest_ranks_time(three_ranks):
    rows = three_ranks.rows.set_index("backend")
    assert rows.status["good"] == "ok"
    by_rank = rows.median_us_by_rank["slow"]
    assert rows.median_us["slow"] >= by_rank[2] >= 5000  # it sleeps for that long
    assert by_rank.argmax() == 2


@pytest.mark.slow
def test_a_backend_that_keeps_crashing_is_skipped_and_too_large_a_point_is_not_tried(project):
    words = [backends("good", faulty("segfault")), "rows=[1,2,3,4,1e14]"]
    rows = project.sweep("scenario=double", *words).rows.sort_values("rows")
    statuses = rows.groupby("backend").status.apply(list)
    assert statuses["segfault"] == ["crashed"] * 3 + ["skipped"] * 2
    assert statuses["good"] == ["ok"] * 4 + ["oom"]
    assert rows[rows.status == "oom"].reason.item().startswith("not tried")
    assert project.processes() == []


@pytest.mark.slow
def test_workers_that_cannot_start_cost_only_their_own_jobs(project):
    finished = project.sweep("scenario=double", "+env.PYTHONHASHSEED=nonsense,1")
    rows = finished.rows.set_index("env")
    assert rows.status['{"PYTHONHASHSEED": "1"}'] == "ok"
    assert "PYTHONHASHSEED must be" in rows.reason['{"PYTHONHASHSEED": "nonsense"}']


@pytest.mark.gpu
def test_a_poisoned_context_and_a_full_gpu_are_survived(project):
    names = ["good", "greedy", "poison", "waits_for_the_device", "also_good"]
    finished = project.sweep("scenario=double", backends(*names), device="cuda", timing=())
    rows = finished.rows.set_index("backend").loc[names]
    assert list(rows.status) == ["ok", "oom", "error", "error", "ok"], list(rows.reason)
    assert "CUDA" in rows.reason["poison"]
    assert "capturing" in rows.reason["waits_for_the_device"]
