"""Journals and results.parquet together make one table."""

import pyarrow.parquet as pq

from sweeper.results import store


def row(point, backend, median_us, **columns):
    identity = {"schema_version": 1, "point_id": point, "shape_id": "s", "baseline": "a"}
    return identity | {"backend": backend, "median_us": median_us, **columns}


def append(folder, *rows):
    journal = store.Journal(folder)
    for one in rows:
        journal.append(one)
    return journal


def test_the_later_row_of_a_point_counts_and_speedups_follow(tmp_path):
    append(tmp_path, row("1", "a", None), row("2", "b", 2.0)).close()
    assert store.compact(tmp_path)["speedup"].to_pylist() == [None, None]
    append(tmp_path, row("1", "a", 6.0)).close()
    table = store.compact(tmp_path)
    assert table["point_id"].to_pylist() == ["1", "2"]
    assert table["speedup"].to_pylist() == [1.0, 3.0]
    assert [path.name for path in tmp_path.iterdir()] == ["results.parquet"]


def test_scenarios_own_columns_meet_whatever_their_types(tmp_path):
    append(tmp_path, row("1", "a", 1.0, size=1, tile=8, lens=None, unset=None)).close()
    store.compact(tmp_path)
    append(tmp_path, row("2", "b", 1.0, size=0.5, tile="wide", lens=[3], new=True)).close()
    store.compact(tmp_path)
    found = pq.read_table(tmp_path / "results.parquet").to_pydict()
    assert [found[name] for name in ("size", "tile", "lens", "unset", "new")] == [
        [1.0, 0.5],
        ["8", "wide"],
        [None, [3]],
        [None, None],
        [None, True],
    ]


def test_a_journal_that_is_still_written_is_read_but_kept(tmp_path):
    journal = append(tmp_path, row("1", "a", 1.0))
    assert len(store.compact(tmp_path)) == 1
    journal.append(row("2", "b", 1.0))
    assert len(store.read_run(tmp_path)) == 2
    journal.close()
