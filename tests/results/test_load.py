import json
from pathlib import Path

import pandas as pd
import pytest

import sweeper
from sweeper import ConfigError
from sweeper.cli import main
from sweeper.results.schema import COLUMNS
from sweeper.results.store import Journal

# Written by a real sweep of each released schema. Never write one again: old files must still open.
SCHEMA_1 = Path(__file__).with_name("schema_1.parquet")


@pytest.fixture
def rows():
    return pd.read_parquet(SCHEMA_1)


def test_schema_1_opens_whole(rows):
    loaded = sweeper.load(SCHEMA_1)
    pd.testing.assert_frame_equal(loaded.drop(columns="overlap"), rows)
    assert set(loaded.scenario) == {"paged_decode", "allreduce", "ulysses"}
    assert {"ok", "unavailable"} <= set(loaded.status)


@pytest.mark.parametrize("form", ["table", "markdown", "csv", "json", "dispatch", "html"])
def test_schema_1_is_reported(capsys, form):
    assert main(["report", str(SCHEMA_1), "--format", form]) == 0
    out = capsys.readouterr().out
    assert "ulysses" in out and "Could not be drawn" not in out


def test_schema_1_is_compared(capsys, rows):
    assert main(["compare", str(SCHEMA_1), str(SCHEMA_1), "--format=json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["points"]) == len(rows)


def test_several_runs_keep_all_their_rows(rows, tmp_path):
    rows.assign(run_id="other").to_parquet(tmp_path / "results.parquet")
    loaded = sweeper.load(SCHEMA_1, str(tmp_path), SCHEMA_1)
    assert list(loaded.point_id) == 2 * list(rows.point_id) and loaded.run_id.nunique() == 2


def test_files_that_went_through_pandas(rows, tmp_path):
    ok = rows[rows.status == "ok"]
    ok.astype({"scenario": "category"}).set_index("backend").to_parquet(tmp_path / "a")
    ok[["schema_version", "backend", "median_us"]].iloc[[3, 0, 1]].to_parquet(tmp_path / "b")
    ok.assign(batch="many").to_parquet(tmp_path / "c")
    ok.head(0).to_parquet(tmp_path / "d")
    loaded = sweeper.load(*(tmp_path / name for name in "abcd"))
    assert len(loaded) == 2 * len(ok) + 3 and loaded.backend.notna().all()
    assert set(loaded.columns) == {*rows.columns, *COLUMNS}


def test_an_unfinished_run(tmp_path, capsys):
    (tmp_path / "plan.jsonl").write_text('{"run_id": "r"}\n{}\n{"points": {"p": 0, "q": 1}}\n')
    assert sweeper.load(tmp_path).empty
    for form in ("table", "html", "csv", "dispatch"):
        assert main(["report", str(tmp_path), "--format", form]) == 0
        assert "0 of 2 points" in " ".join("".join(capsys.readouterr()).split())
    journal = Journal(tmp_path)
    row = {"schema_version": 1, "run_id": "r", "point_id": "p", "shape_id": "s", "backend": "b"}
    journal.append(row | {"baseline": None, "status": "ok", "median_us": 2.5})
    assert list(sweeper.load(tmp_path).median_us) == [2.5]
    main(["report", str(tmp_path)])
    assert "1 of 2 points" in " ".join(capsys.readouterr().out.split())
    journal.close()


@pytest.mark.parametrize(
    ("write", "said"),
    [
        (lambda rows, path: rows.assign(schema_version=2).to_parquet(path), "upgrade sweeper"),
        (lambda rows, path: rows[["backend"]].to_parquet(path), "no sweeper results"),
        (lambda rows, path: rows.assign(median_us="fast").to_parquet(path), "column median_us"),
        (lambda rows, path: path.write_bytes(SCHEMA_1.read_bytes()[:-99]), "truncated"),
        (lambda rows, path: path.write_text("a,b\n"), "neither a Parquet file nor"),
        (lambda rows, path: path.mkdir(), "not a run's folder"),
        (lambda rows, path: None, "no such run folder or file"),
    ],
)
def test_what_is_not_ours_is_refused(rows, tmp_path, write, said):
    write(rows, tmp_path / "given")
    with pytest.raises(ConfigError, match=said):
        sweeper.load(tmp_path / "given")


def test_a_folder_of_runs_points_to_one(rows, tmp_path):
    (tmp_path / "monday").mkdir()
    rows.to_parquet(tmp_path / "monday/results.parquet")
    with pytest.raises(ConfigError, match=r"such as .*monday"):
        sweeper.load(tmp_path)
