"""Older rows count as back to back, and a scenario's own `overlap` or `plan_us` stays its own."""

import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sweeper
from sweeper.results import store
from sweeper.results.later_columns import overlapped, plan_time
from sweeper.results.schema import to_table

RELEASED = Path(__file__).parents[1] / "releases/0.1/run"
OLD = {"schema_version": 1, "sweeper_version": "0.1.0", "parameters": ["batch"]}
NEW = OLD | {"sweeper_version": "0.2.0"}


def saved(path, rows):
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def test_a_released_run_loads_as_back_to_back_beside_a_new_one(tmp_path):
    new = saved(tmp_path / "new.parquet", [NEW | {"overlap": False}, NEW | {"overlap": None}])
    rows = sweeper.load(RELEASED / "results.parquet", RELEASED, new)
    assert rows.overlap.dtype == bool
    assert list(rows.overlap) == [True] * (len(rows) - 2) + [False, True]


def test_the_table_of_a_resumed_released_run_says_so_too(tmp_path):
    run = Path(shutil.copytree(RELEASED, tmp_path / "run"))
    store.compact(run)
    assert pq.read_table(run / store.RESULTS)["overlap"].to_pylist() == [True] * 11


@pytest.mark.parametrize("parameters", [["overlap"], ["batch"]], ids=["parameter", "work"])
@pytest.mark.parametrize("value", [False, 0, 64, 0.5, "half", [1, 2]], ids=repr)
def test_a_released_scenarios_own_overlap_opens_unchanged(tmp_path, value, parameters):
    rows = [OLD | {"parameters": parameters, "overlap": content} for content in (value, None)]
    loaded = sweeper.load(saved(tmp_path / "own.parquet", rows))
    stored = pa.Table.from_pylist(rows).to_pandas()
    assert repr(list(loaded.overlap)) == repr(list(stored.overlap))
    assert [overlapped(row) for row in rows] == [True, True]


@pytest.mark.parametrize(
    ("clock", "stored"), [(True, [0.5, None]), (False, ["0.5", "False"])], ids=["true", "false"]
)
def test_another_scenario_in_the_same_table_keeps_its_clock(clock, stored):
    own = NEW | {"parameters": ["overlap"], "overlap": 0.5}
    rows = to_table([own, NEW | {"overlap": clock}]).to_pylist()
    assert [row["overlap"] for row in rows] == stored
    assert [overlapped(row) for row in rows] == [None, clock]


@pytest.mark.parametrize(
    ("row", "time"),
    [
        (NEW, 5.0),
        (OLD, None),
        (NEW | {"stages": ["plan", "run"]}, None),
        (NEW | {"parameters": ["plan_us"]}, None),
    ],
)
def test_only_the_runners_plan_us_is_planning(row, time):
    assert plan_time(row | {"plan_us": 5.0}) == time
