"""The ranking of an option grid's settings."""

import json

import pytest

from sweeper.reporting.analysis.cases import sections
from sweeper.reporting.analysis.failures import missing
from sweeper.reporting.analysis.grids import rankings
from sweeper.reporting.rows import complete


@pytest.fixture
def section(make):
    def section(times_by_batch):
        rows = [make.row("sdpa", 100, {"batch": batch}) for batch in times_by_batch]
        for batch, times in times_by_batch.items():
            for n, time in times.items():
                columns = {"backend_options": json.dumps({"n": n, "fixed": 1})}
                columns["status"] = "ok" if time else "wrong"
                columns["rerun"] = f"sweeper options.n={n}"
                rows.append(make.row(f"mine[n={n}]", time, {"batch": batch}, **columns))
        return sections(complete(rows))[0]

    return section


def lines(table):
    return [" ".join(cell.text for cell in line) for line in table.lines]


def test_settings_are_ranked_for_each_shape_and_over_all(section):
    overall, by_shape = rankings(
        section({1: {16: 10, 32: 11, 64: 5}, 8: {16: 40, 32: 20, 64: None}})
    )
    assert lines(by_shape) == [
        "1 1 64 5.00 1.00x",
        "1 2 16 10.0 2.00x",
        "1 3 32 11.0 2.20x",
        "8 1 32 20.0 1.00x",
        "8 2 16 40.0 2.00x",
    ]
    # 64 is the fastest where it runs, but it is wrong on a shape.
    assert lines(overall) == [
        "1 32 2 1 1.48x 2.20x",
        "2 16 2 0 2.00x 2.00x",
        "3 64 1 1 1.00x 1.00x",
    ]
    assert [line.split()[:2] for line in lines(by_shape.head(2))] == [["1", "1"], ["8", "1"]]


def test_variants_that_fail_alike_share_a_remark(section):
    [remark] = missing(section({1: dict.fromkeys(range(100))}))
    assert remark.text.endswith("mine[n=11] and 88 more: wrong") and "n=0" in remark.detail


def test_a_large_grid_shows_only_its_best_beside_the_other_backends(section):
    large = section({1: {n: 10 + n for n in range(50)}, 8: {n: 90 - n for n in range(50)}})
    assert {*large.condensed.kinds} == {"sdpa", *(f"mine[n={n}]" for n in (0, 1, 48, 49))}
    assert [len(table.lines) for table in rankings(large)] == [50, 100]
