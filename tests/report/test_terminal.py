"""The table after a sweep."""

import io

import pytest
from rich.console import Console

from sweeper.reporting.records import records
from sweeper.reporting.render.terminal import print_summary
from sweeper.reporting.rows import complete
from sweeper.results.load import load


@pytest.fixture
def summary(make):
    def summary(rows, **options):
        console = Console(file=io.StringIO(), **options)
        print_summary(complete(records(load(make.save(rows)))), console)
        return console.file.getvalue()

    return summary


def cells(text):
    return [line.split() for line in text.splitlines()]


def test_a_line_a_shape(make, summary):
    text = summary(make.attention() + make.allreduce())
    assert "heads" not in text and "kv_lens" not in text and "\x1b" not in text
    expected = "llama3_70b 8 4096 199 54.7* 64.7 (52.2) 3.64x 2,453 82%"
    assert expected.split() in cells(text)
    assert len([line for line in text.splitlines() if line.startswith(("llama", "qwen"))]) == 12


def test_many_backends_and_long_names_fit(make, summary):
    times = {f"flashinfer_variant_{n}": 1.0 + n for n in range(16)} | {"x" * 200: 99}
    rows = make.attention(times)
    for row in rows:
        row["model"] += "/" + "m" * 150
    text = summary(rows)
    assert max(map(len, text.splitlines())) <= 100
    shown = {cell.rstrip("*") for line in cells(text) for cell in line}
    assert {f"{row['median_us']:,.0f}" for row in rows if row["median_us"] > 100} <= shown


def test_a_narrow_terminal(make, summary):
    text = summary(make.attention(), force_terminal=True, color_system=None, width=70)
    assert max(map(len, text.splitlines())) <= 70


def test_thousands_of_rows_stay_short(make, summary):
    rows = [
        make.row(backend, time, {"batch": batch}, samples=3, warnings=[f"imprecise: {batch}%"])
        for batch in range(1000)
        for backend, time in (("sdpa", 20), ("mine", 10))
    ]
    text = summary(rows)
    assert len(text.splitlines()) < 80
    assert "940 more lines" in text
    assert text.count("imprecise") == 1 and "2,000 rows" in text


def test_one_note_for_each_backend_without_a_time(make, summary):
    rows = []
    for batch in (1, 2, 3):
        shape = {"batch": batch}
        rows.append(make.row("sdpa", 10, shape))
        rows.append(make.row("lib", None, shape, status="unavailable", reason="pip install lib"))
        failed = {"status": "error", "reason": f"no {batch}\n  File stack.py"}
        rows.append(make.row("mine", None, shape, **failed) if batch > 1 else make.row("mine", 5))
    text = summary(rows)
    assert text.count("lib: unavailable: pip install lib\n") == text.count("lib:") == 1
    assert "mine: error on 2 of 3 shapes: no 2\n" in text and "stack.py" not in text
    assert ["2", "10.0*", "error"] in cells(text)


def test_backends_with_the_same_reason_share_a_note(make, summary):
    rows = [make.row(name, None, status="unavailable", reason="needs a GPU") for name in "ab"]
    assert "a, b: unavailable: needs a GPU" in summary(rows)


def test_the_speedup_is_that_of_the_best_rival(make, summary):
    rows = [make.row(name, time) for name, time in (("sdpa", 10), ("a", 20), ("b", 40))]
    assert ["10.0*", "20.0", "40.0", "0.50x"] in cells(summary(rows))


def test_nothing_measured(make, summary):
    assert "too big" in summary([make.row("sdpa", None, status="oom", reason="too big")])
    assert summary([]) == ""


def test_cold_over_warm(make, summary):
    rows = [
        make.row("sdpa", time, l2=l2, mode="eager") for l2, time in (("warm", 10), ("cold", 15))
    ]
    text = summary([*rows, make.row("sdpa", 7, l2="cold")])
    assert ["eager", "1.50x"] in cells(text.partition("cold over warm")[2])


@pytest.mark.parametrize(
    ("by_rank", "named"),
    [([100, 101, 5100, 99], True), ([100, 101, 110, 99], False), ([20, 100, 101, 99], False)],
)
def test_a_clearly_slower_rank_is_named(make, summary, by_rank, named):
    text = summary([make.row("torch", max(by_rank), world_size=4, median_us_by_rank=by_rank)])
    assert ("rank 2 lags" in text) == named


def test_shapes_are_named_by_what_differs(make, summary):
    rows = [make.row("sdpa", 10 + n, {"batch": 2, "kv_lens": [n, 9]}) for n in (1, 2)]
    rows += [
        make.row("torch", 30, scenario="gather", env=f'{{"ALGO": "{a}"}}') for a in ("Ring", "Tree")
    ]
    found = cells(summary(rows))
    assert ["[2,9]", "12.0"] in found and ["ALGO", "torch"] in found and ["Tree", "30.0"] in found
