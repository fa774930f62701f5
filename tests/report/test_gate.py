"""`compare --strict` and `--ignore-options`, and the runs that it takes when none is named."""

import json

import pytest

import sweeper
from tests.planning import write


@pytest.fixture
def run(make):
    """`times` gives each block_n its time, or its status."""

    def run(name, times, is_grid=True):
        rows = [make.row("sdpa", 100)]
        for block, time in times.items():
            backend = f"mine[block_n={block}]" if is_grid else "mine"
            own = {"backend_options": json.dumps({"block_n": block})}
            if isinstance(time, str):
                time, own = None, own | {"status": time, "reason": "off by 20"}
            rows.append(make.row(backend, time, **own))
        return make.save(rows, name)

    return run


@pytest.mark.parametrize(
    ("base", "new", "statuses"),  # of plain, --strict, --ignore-options, and both
    [
        ({16: 50}, {64: "wrong"}, [0, 1, 1, 1]),
        ({16: 50}, {64: 130}, [0, 1, 1, 1]),
        ({16: 50}, {64: "unsupported"}, [0, 1, 1, 1]),
        ({16: 50}, {64: 50}, [0, 1, 0, 0]),
        ({16: 50}, {}, [0, 1, 0, 1]),
        ({}, {16: 50}, [0, 0, 0, 0]),
        ({}, {16: "crashed"}, [0, 1, 0, 1]),
        ({}, {16: "unavailable"}, [0, 0, 0, 0]),
        ({16: "wrong"}, {16: "wrong"}, [0, 1, 0, 1]),
        ({16: 50, 32: 90}, {32: 90}, [0, 1, 1, 1]),  # the best variant is gone
        ({16: 50, 32: 90}, {16: 50}, [0, 1, 0, 0]),
        ({16: 50}, {16: 50, 32: 90}, [0, 0, 0, 0]),
        ({16: 50}, {16: 50, 32: "wrong"}, [0, 1, 1, 1]),
    ],
)
def test_exit_statuses(run, command, base, new, statuses):
    runs, flags = (run("a", base), run("b", new)), ["--strict", "--ignore-options"]
    choices = ([], flags[:1], flags[1:], flags)
    assert [command("compare", *runs, *words).status for words in choices] == statuses


@pytest.mark.parametrize("is_grid", [True, False])
def test_the_first_lines_say_what_was_not_judged(run, command, is_grid):
    runs = run("a", {16: 50}, is_grid), run("b", {64: "wrong"}, is_grid)
    said = command("compare", *runs)
    start = " ".join(said.out.split("\n\n")[0].split())
    assert said.status == 0 and "No regression" not in said.prose and "off by 20" in said.prose
    assert "Not judged: 1 failed row of NEW, and 1 point of BASE that NEW lacks" in start
    assert "--strict" in start and "--ignore-options" in start
    assert "Not judged" in command("compare", *runs, "--format=csv").err
    assert "Not judged" in command("compare", *runs, "--format=json").json["notes"][0]


def test_a_point_that_is_matched_across_options_names_both(run, command):
    said = command("compare", run("a", {16: 50}), run("b", {64: 130}), "--ignore-options")
    cells = said.line("mine[block_n=64], was mine[block_n=16]")
    assert cells == ["50.0", "130", "+160.0%", "slower"]


def test_where_nothing_matches_the_option_is_named(run, command):
    runs = run("a", {16: 50}, is_grid=False), run("b", {64: 50}, is_grid=False)
    said = command("compare", *runs, "--where=backend=mine")
    assert said.status == 2 and "--ignore-options" in said.err


@pytest.fixture
def outputs(make, tmp_path, monkeypatch):
    """Three runs, whose names and files' times are in another order than their starts."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "outputs/nightly").mkdir(parents=True)
    for name, day in (("nightly/a", 3), ("b", 1), ("c", 2), ("published", None)):
        folder = make.save([make.row("mine", 10 * (day or 9))], f"outputs/{name}")
        if day:
            write("plan.jsonl", json.dumps({"run_id": f"2027010{day}-000000-abc"}), folder)


@pytest.mark.parametrize(
    ("named", "base", "new"),
    [
        ([], "c", "nightly/a"),
        (["outputs/b"], "b", "nightly/a"),
        (["outputs/published"], "published", "nightly/a"),
        (["outputs/nightly/a"], "c", "nightly/a"),
    ],
)
def test_runs_that_are_not_named_are_the_latest(outputs, command, named, base, new):
    said = command("compare", *named, "--format=json").json
    assert (said["base"], said["new"]) == (f"outputs/{base}", f"outputs/{new}")


def test_a_report_of_no_run_is_of_the_latest(outputs, command):
    assert "This is the latest run, outputs/nightly/a." in command("report").prose


def test_too_few_runs_are_refused(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    said = command("compare")
    assert said.status == 2 and "outputs/ holds no run of yours: name two" in said.err


def test_from_python(run, command, tmp_path):
    base, new = run("a", {16: 50}), run("b", {64: 130})
    assert sweeper.compare(base, new).passed and not sweeper.compare(base, new, strict=True).passed
    comparison = sweeper.compare(sweeper.load(base), sweeper.load(new), ignore_options=True)
    assert comparison.points.verdict.tolist() == ["same", "slower"]
    assert sweeper.compare(base, new, ignore_options=True, threshold="200%").passed

    rows = sweeper.load(new)
    assert str(sweeper.report(rows)) == command("report", new).out
    assert (
        "sdpa" not in sweeper.report(rows[rows.backend != "sdpa"].assign(speedup=None)).markdown()
    )
    sweeper.report(new, where="backend=sdpa").save(tmp_path / "pages/page.html")
    assert "Only the rows with backend=sdpa" in (tmp_path / "pages/page.html").read_text()
    with pytest.raises(sweeper.ConfigError, match=r"must end in \.md"):
        comparison.save(new / "results.parquet")
    with pytest.raises(sweeper.ConfigError, match="not a list"):
        sweeper.report([base, new])
