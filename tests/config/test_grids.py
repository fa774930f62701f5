"""Option grids: from the command line to variants, their rows and their ranking."""

import json

import pytest

from sweeper import ConfigError
from tests.planning import plan, write

MINE = """\
import weakref
from pathlib import Path

ALIVE = weakref.WeakSet()


def tiled(problem, block_n=64, warps=4):
    return lambda: problem.x * (3 if block_n == 13 else 2)


def plain(problem):
    return lambda: problem.x * 2


def anything(problem, **options):
    return lambda: problem.x * 2


def counted(problem, a=0, b=0):
    def call():
        return problem.x * 2

    ALIVE.add(call)
    with Path("alive").open("a") as file:
        print(len(ALIVE), file=file)
    return call
"""
BOTH = "scenario=double backends=[./mine.py:tiled,./mine.py:plain] baseline=mine:plain"


@pytest.fixture(autouse=True)
def _mine(project, monkeypatch):
    monkeypatch.chdir(project.cwd)
    write("mine.py", MINE, project.cwd)


def options(line):
    [job] = plan(line).jobs
    return {backend.name: backend.options for backend in job.backends}


def test_each_backend_gets_the_options_that_it_takes():
    variants = options(f"{BOTH} options.block_n=16,32 options.warps=4,8")
    assert variants.pop("mine:plain") == {}
    assert variants == {
        f"mine:tiled[block_n={n},warps={w}]": {"block_n": n, "warps": w}
        for n in (16, 32)
        for w in (4, 8)
    }
    assert "mine:anything[x=a]" in options(
        "scenario=double backends=./mine.py:anything options.x=a,b"
    )


def test_ids_do_not_depend_on_the_spelling():
    entry = "{prepare:./mine.py:tiled,grid:{warps:[8,4],block_n:16..32}}"
    by_entry = plan(f"scenario=double backends=[{entry},./mine.py:plain]")
    assert {*by_entry.points} == {*plan(f"{BOTH} options.block_n=16,32 options.warps=4,8").points}


def test_an_entrys_options_stay_as_typed():
    entry = "{prepare:./mine.py:anything,options:{tile:[1,2]},grid:{shape:[[3,4],[5]]}}"
    assert list(options(f"scenario=double backends=[{entry}]").values()) == [
        {"tile": [1, 2], "shape": [3, 4]},
        {"tile": [1, 2], "shape": [5]},
    ]


def test_a_file_sets_a_grid(project):
    write("conf/experiment/x.yaml", "options: {warps: [1, 2]}", project.cwd)
    assert [*options(f"{BOTH} +experiment=x")] == [
        "mine:tiled[warps=1]",
        "mine:tiled[warps=2]",
        "mine:plain",
    ]
    assert [*options(f"{BOTH} +experiment=x options.warps=8")] == [
        "mine:tiled[warps=8]",
        "mine:plain",
    ]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (f"{BOTH} options.blok_n=1,2", "no backend takes it.*'blok_n'.*'block_n'"),
        (f"{BOTH} options.problem=1", "no backend takes it"),
        (f"{BOTH} options.warps=[]", "warps is an empty list"),
        (f"{BOTH} 'options.warps=range(100)' 'options.block_n=range(100)'", "10,000 variants"),
        ("scenario=double backends=[{prepare:./mine.py:plain,grid:{warps:[1]}}]", "plain.*warps"),
    ],
)
def test_refusals(words, cause):
    with pytest.raises(ConfigError, match=cause):
        plan(words)


def test_variants_are_checked_timed_and_ranked(project):
    finished = project.sweep(*BOTH.split(), "rows=8,16", "options.block_n=13,16,32")
    wrong, rows = "mine:tiled[block_n=13]", finished.rows
    assert finished.statuses == {
        wrong: {"wrong"},
        "mine:tiled[block_n=16]": {"ok"},
        "mine:tiled[block_n=32]": {"ok"},
        "mine:plain": {"ok"},
    }
    row = rows[rows.backend == "mine:tiled[block_n=32]"].iloc[0]
    assert json.loads(row.backend_options) == {"block_n": 32} and row.speedup > 0
    assert list(plan(row.rerun.removeprefix("python -m sweeper ")).points) == [row.point_id]
    report = project("report", finished.out, "--format", "markdown").stdout
    assert (
        "Settings of mine:tiled, over all shapes" in report
        and "Settings of mine:tiled, by shape" in report
    )


@pytest.mark.slow
def test_200_variants_need_the_memory_of_a_few(project):
    words = ["scenario=double", "rows=8", "backends=[./mine.py:plain,./mine.py:counted]"]
    finished = project.sweep(
        *words, "baseline=mine:plain", "options.a=range(20)", "options.b=range(10)"
    )
    rows = finished.rows
    assert len(rows) == 201 and set(rows.status) == {"ok"} and rows.speedup.notna().all()
    alive = [int(line) for line in (project.cwd / "alive").read_text().split()]
    assert len(alive) == 200 and max(alive) <= 6
    apart = rows.warnings.map(lambda warnings: any("timed apart" in text for text in warnings))
    assert 2 <= (~apart).sum() <= 7 and not apart[rows.backend == "mine:plain"].any()
    assert len(finished.stdout.splitlines()) < 60
