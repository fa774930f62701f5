"""Run folders, Parquet files and nccl-tests logs as one table."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Union

import pyarrow as pa

from sweeper.errors import ConfigError
from sweeper.results import store
from sweeper.results.later_columns import with_overlap
from sweeper.results.nccl_log import read_log
from sweeper.results.schema import COLUMNS, RESERVED, concat, to_table
from sweeper.targets import user_path

if TYPE_CHECKING:
    import pandas

Run = Union[str, os.PathLike[str], "pandas.DataFrame"]


def load(*runs: Run, collective: str | None = None) -> pa.Table:
    """The rows of all `runs`, in order. A point that is in several of them keeps a row for each."""
    return join(read(runs, collective).values())


def read(runs: Sequence[Run], collective: str | None = None) -> dict[str, pa.Table]:
    """The table of each of `runs`, by its name. A path that is named twice is read once."""
    if not runs:
        raise ConfigError("name at least one run folder or Parquet file")
    tables, seen = {}, set()
    for number, run in enumerate(runs, 1):
        if not isinstance(run, str | os.PathLike):
            table = _from_frame(run, unnamed := f"table {number}")
            names = table["run_id"].unique().to_pylist()
            tables[names[0] if len(names) == 1 and names[0] not in tables else unnamed] = table
        elif (path := user_path(run)).resolve() not in seen:
            seen.add(path.resolve())
            tables[os.fspath(run)] = _read(path, collective)
    return tables


def _from_frame(rows: object, name: str) -> pa.Table:
    import pandas

    if not isinstance(rows, pandas.DataFrame):
        raise ConfigError(f"a run is a path or a DataFrame, not a {type(rows).__name__}")
    try:
        table = pa.Table.from_pandas(rows, preserve_index=False)
    except (pa.ArrowException, ValueError) as error:
        raise ConfigError(f"{name} cannot be read as rows: {error}") from error
    return _typed(table, name)


def join(tables: Collection[pa.Table]) -> pa.Table:
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException:  # two runs mean different things by one column
        return concat(list(tables))


def _read(path: Path, collective: str | None) -> pa.Table:
    try:
        if path.is_dir():
            if not store.is_run(path):
                inside = sorted(path.glob(f"*/{store.RESULTS}"), key=os.path.getmtime)
                advice = inside and f"name one of the runs in it, such as {inside[-1].parent}"
                raise ConfigError(f"{path} is not a run's folder: {advice or 'it has no results'}")
            return _typed(store.read_run(path), path)
        if not path.exists():
            raise ConfigError(f"{path}: no such run folder or file")
        if path.suffix.lower() in (".parquet", ".pq") or _starts_as_parquet(path):
            return _typed(store.read_parquet(path), path)
    except OSError as error:
        raise ConfigError(f"cannot read {error.filename or path}: {error.strerror}") from error
    return to_table(read_log(path, collective))


def _starts_as_parquet(path: Path) -> bool:
    if not path.is_file():  # a pipe can be read only once
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _typed(table: pa.Table, path: Path | str) -> pa.Table:
    """The table with the schema's types, which a trip through pandas or DuckDB may have changed."""
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name.startswith("__index_level_"):
            continue
        wanted = COLUMNS[name] if name in RESERVED else column.type
        if pa.types.is_dictionary(wanted):
            wanted = wanted.value_type
        if column.null_count == len(column):
            columns[name] = pa.nulls(len(column), COLUMNS.get(name, pa.null()))
            continue
        try:
            columns[name] = column.cast(wanted)
        except pa.ArrowException as error:
            raise ConfigError(f"{path}: column {name} holds {column.type}, not {wanted}") from error
    if "run_id" not in columns:  # or the rows of two such files would pass for one run
        columns["run_id"] = pa.array([str(path)] * len(table), pa.string())
    return with_overlap(pa.table(columns))
