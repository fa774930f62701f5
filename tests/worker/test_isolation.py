"""A backend's time and status do not depend on who else is in the list."""

import pytest

from tests.entries import backends
from tests.project.neighbours import BLOCKS, CHANGES

RETRIED = "tried again in a fresh worker"
USES_KERNEL = "import kernel\n\ndef prepare(p):\n    return lambda: kernel.run(p.x)\n"
IMPORTS_LATE = "def prepare(p):\n    return lambda: __import__('kernel').run(p.x)\n"
SCALES = "run = lambda x: x * {factor}"
OPERATOR = """import torch

@torch.library.custom_op("mine::scale", mutates_args=())
def scale(x: torch.Tensor) -> torch.Tensor:
    return x * {factor}

run = lambda x: torch.ops.mine.scale(x)
"""


def neighbour(name, function=None, **options):
    return {"name": name, "prepare": f"./neighbours.py:{function or name}", "options": options}


def swept(project, entries, *words):
    return project.sweep("scenario=double", backends(*entries), *words).rows.set_index("backend")


def retried(rows):
    warned = rows.warnings.dropna()
    return {name for name, texts in warned.items() if any(RETRIED in text for text in texts)}


def two_versions(project, backend, kernel):
    for folder, file, factor in ("v1", "a", 2), ("v2", "b", 0):
        (project.cwd / folder).mkdir()
        (project.cwd / folder / f"{file}.py").write_text(backend)
        (project.cwd / folder / "kernel.py").write_text(kernel.format(factor=factor))
    return [
        {"name": "v1", "prepare": "v1/a.py:prepare"},
        {"name": "v2", "prepare": "v2/b.py:prepare"},
    ]


def test_each_backend_keeps_its_own_state_and_sees_no_others(project):
    changers = [neighbour(what, "changes", what=what) for what in BLOCKS | CHANGES]
    others = map(
        neighbour, ["wanders", "closes_stdout", "closes_descriptor_1", "short_alarm", "dawdles"]
    )
    entries = [neighbour("first", "witness"), *changers, *others, neighbour("last", "witness")]
    rows = swept(project, entries, "nproc=2", "env.OMP_NUM_THREADS=2")
    rows = rows.drop("short_alarm")  # which may end its own turn
    assert set(rows.status) == {"ok"}, dict(rows.reason.dropna())
    assert retried(rows) == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "kernel", "order"),
    [
        (USES_KERNEL, SCALES, 1),
        (USES_KERNEL, SCALES, -1),
        (IMPORTS_LATE, SCALES, 1),
        (USES_KERNEL, OPERATOR, -1),
    ],
    ids=["module", "the other order", "late import", "operator"],
)
def test_two_versions_of_a_kernel_each_run_their_own(project, backend, kernel, order):
    rows = swept(project, two_versions(project, backend, kernel)[::order])
    assert dict(rows.status) == {"v1": "ok", "v2": "wrong"}, dict(rows.reason)
    assert rows.backend_version["v1"] != rows.backend_version["v2"]


def test_an_edit_to_an_imported_file_is_another_version_and_resume_warns(project):
    first = two_versions(project, USES_KERNEL, "run = lambda x: x * 2 * (len(x) == 1)")[0]
    finished = project.sweep("scenario=double", backends(first), "rows=[1,2]")
    (project.cwd / "v1/kernel.py").write_text("run = lambda x: x + x")
    resumed = project("resume", finished.out, "--retry-failed")
    assert "the version of v1 has changed" in resumed.text
    assert (list(finished.rows.status), finished.rows.backend_version.nunique()) == (["ok"] * 2, 2)


def test_only_a_backend_that_leaks_runs_out_of_memory(project):
    rows = swept(project, map(neighbour, ["leaks", "needs_memory"]))
    assert dict(rows.status) == {"leaks": "oom", "needs_memory": "ok"}
    assert retried(rows) == {"needs_memory"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("then", "status"),
    [("raises", "ok"), ("dies", "ok"), ("is_wrong", "wrong"), ("is_wrong_and_dies", "wrong")],
)
def test_a_failure_beside_others_is_tried_again_alone_but_a_wrong_never(project, then, status):
    rows = swept(project, [neighbour("spoils"), neighbour("victim", "if_spoiled", then=then)])
    assert dict(rows.status) == {"spoils": "ok", "victim": status}
    assert retried(rows) == ({"victim"} if status == "ok" else set())


@pytest.mark.slow
def test_a_stray_collective_is_its_own_backends_error(project):
    rows = swept(project, map(neighbour, ["stray_barrier", "communicates"]), "nproc=2")
    assert rows.status["communicates"] == "ok"
    assert rows.status["stray_barrier"] in ("error", "crashed")


def test_an_exception_that_cannot_be_printed_costs_its_own_row(project):
    rows = swept(project, map(neighbour, ["unprintable", "witness"]))
    assert dict(rows.status) == {"unprintable": "error", "witness": "ok"}
    assert rows.reason["unprintable"].startswith("Unprintable")
    assert retried(rows) == set()  # it was the first in its worker
