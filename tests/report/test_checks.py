"""Runs that only check, the lines of a `wrong` row, and points that were tried again."""

import html
import io
import re

import pytest
from rich.console import Console

from sweeper.reporting.records import records
from sweeper.reporting.render.terminal import print_summary
from sweeper.reporting.rows import complete
from sweeper.results.load import load

FIRST = "output is off by 1.4 in its worst row, and the tolerance is 0.05"
LINES = [
    "worst: request 0, token 64, head 5: element 17 is 0.1, expected -0.3",
    "128 of 4,096 rows are off: all tokens from 64; head 5 only",
    "inputs: equal scores, which suggests that keys are lost",
    "saved: failures/0123abcd.pt",
]
RETRIED = "tried again in a fresh worker"


def passed(make, backend, batch, error=0.004, tolerance=0.05):
    return make.row(backend, None, {"batch": batch}, rel_error=error, tolerance=tolerance)


def wrong(make, backend, batch, lines=LINES):
    row = passed(make, backend, batch, error=1.4)
    return row | {"status": "wrong", "reason": "\n".join([FIRST, *lines])}


@pytest.fixture
def checked(make):
    rows = [passed(make, "sdpa", 1), passed(make, "sdpa", 8, 0.012), passed(make, "mine", 1, 0.0)]
    absent = make.row("flash3", None, status="unavailable", reason="not installed")
    return make.save([*rows, wrong(make, "mine", 8), absent], "checked")


@pytest.fixture(params=["screen", "table", "markdown", "html"])
def read(request, command):
    """What a user sees of a run without opening anything, as one line."""

    def read(run):
        if request.param == "screen":
            print_summary(complete(records(load(run))), Console(file=(text := io.StringIO())))
            return " ".join(text.getvalue().split())
        said = command("report", run, "--format", request.param)
        assert said.status == 0 and "Could not be drawn" not in said.out
        visible = "".join(part.split("</pre>")[-1] for part in said.prose.split("<pre>"))
        return html.unescape(visible.partition("<script>")[0])

    return read


def test_a_check_says_what_passed_and_names_no_winner(checked, read):
    text = read(checked)
    assert "Checked, not timed: 3 of 4 points passed, 1 wrong." in text
    assert "closest to its tolerance is 0.012 against 0.05 (sdpa at batch=8)" in text
    assert all(line in text for line in [FIRST, *LINES])
    assert re.findall(".{0,60}(?:fastest|winner|speedup|calls back).{0,60}", text) == []


def test_the_table_holds_errors_under_their_tolerance(make, checked, command):
    said = command("report", checked)
    assert said.line("of 0.05") == ["of 0.05"]
    assert (said.line("1"), said.line("8")) == (["0.004", "0"], ["0.012", "wrong"])
    rows = [passed(make, "sdpa", 1), passed(make, "sdpa", 8, 1e-6, 1e-4)]
    assert command("report", make.save(rows)).line("8") == ["1e-06 of 0.0001"]


def test_a_check_that_nothing_passed_says_so(make, read):
    assert "0 of 1 point passed, 1 wrong" in read(make.save([wrong(make, "mine", 1)]))


def test_programs_and_plots_take_a_check(checked, command, tmp_path):
    entries = command("report", checked, "--format", "dispatch", "--baseline", "sdpa").json
    assert [entry["backend"] for entry in entries] == [None, None]
    rows = command("report", checked, "--format", "json").json
    assert {(row["median_us"], row["speedup"]) for row in rows} == {(None, None)}
    said = command("report", checked, "--format", "csv", "--plots", tmp_path / "plots")
    assert said.status == 0
    assert [path.name for path in tmp_path.glob("plots/*")] == ["01-decode-error-by-backend.png"]


def timed(make):
    times = {"sdpa": 20, "mine": 10}
    return [make.row(name, times[name], {"batch": batch}) for batch in (1, 8) for name in times]


def test_checked_and_timed_rows_stand_side_by_side(make, checked, command):
    said = command("report", make.save(timed(make)), checked)
    assert "mine is fastest on every shape" in said.prose and "3 of 4 points passed" in said.prose
    mixed = command("report", make.save([*timed(make), passed(make, "mine", 64)], "mixed"))
    assert "mine is fastest on 2 of 3 shapes" in mixed.prose
    assert "1 of 1 point passed" in mixed.prose


def test_compare_gates_a_check_on_correctness_alone(make, checked, command):
    base = make.save(timed(make))
    said = command("compare", base, checked)
    assert said.status == 1 and "Regression: 1 no longer ok, 3 still ok" in said.prose
    assert all(line in said.prose for line in LINES)
    back = command("compare", checked, base, "--format", "json")
    assert (back.status, back.json["counts"]) == (0, {"checked": 3, "fixed": 1, "only in base": 1})
    same = command("compare", checked, checked)
    assert same.status == 0 and "Not judged: 1 failed row of NEW" in same.prose
    passed = command("compare", checked, checked, "--where=status=ok")
    assert "No point broke, and no times were compared" in passed.prose


def test_each_kind_of_wrong_shows_one_whole_example(make, read):
    other = ["worst: request 3, token 0", "inputs: large scores, which suggests no maximum"]
    rows = [wrong(make, "mine", 1), wrong(make, "mine", 2), wrong(make, "mine", 4, other)]
    text = read(make.save([*timed(make)[::2], *rows]))
    assert [text.count(line) for line in (*LINES, *other)] == [1] * 6
    assert f"at batch=4: {FIRST}" in text


def test_a_grid_that_is_wrong_alike_is_explained_once(make, read):
    rows = [wrong(make, f"mine[block={block}]", 1) for block in (16, 32)]
    rows[1]["reason"] = rows[1]["reason"].replace("1.4", "2.5")
    assert read(make.save(rows)).count(LINES[1]) == 1


@pytest.mark.parametrize("form", ["table", "markdown", "html"])
def test_the_lines_stay_text(make, command, form):
    run = make.save([wrong(make, "mine", 1, ["<script>x</script> [a](b) \x1b[2J"])])
    out = command("report", run, "--format", form).out
    assert "x1b" in out
    assert form == "table" or "<script>x" not in out
    assert form != "markdown" or "[a](b)" not in out


def test_retries_share_one_warning_that_others_cannot_crowd_out(make, read):
    noise = [f"warning {letter}" for letter in "abcdef"]
    rows = [row | {"warnings": noise} for row in timed(make)]
    rows[1]["warnings"] = [f"{RETRIED}: at first it crashed", *noise]
    failed = make.row("third", None, status="oom", reason="no room")
    text = read(make.save([*rows, failed | {"warnings": [f"{RETRIED}, as it ran out of memory"]}]))
    assert f"Warning: {RETRIED}: 2 rows of mine, third (then 1 ok, 1 oom)" in text
    assert "mine at batch=1: at first it crashed" in text
    assert "third at batch=1: as it ran out of memory" in text
