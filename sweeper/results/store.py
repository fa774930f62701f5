"""A run's rows on disk.

Each row is appended to a journal as soon as it is known. `compact` folds the journals into
results.parquet, which is replaced in one step. A run's rows are those of both, and of two rows
for one point the later counts.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from sweeper.errors import ConfigError, RunError
from sweeper.results.schema import SCHEMA_VERSION, Row, concat, to_table

RESULTS = "results.parquet"
_JOURNALS = "rows-*.jsonl"
_PART = 2000  # rows


class Journal:
    """One writer's rows, a line each. It is locked while open, so `compact` leaves it alone."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / _JOURNALS.replace("*", f"{time.time_ns()}-{os.getpid()}")
        try:
            self._file = self.path.open("xb", buffering=0)
        except OSError as error:
            raise cannot_write(self.path, error) from error
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(self._file, fcntl.LOCK_EX)

    def append(self, row: Row) -> None:
        line = json.dumps(row).encode() + b"\n"
        try:
            while line:
                line = line[self._file.write(line) :]
            os.fsync(self._file.fileno())
        except OSError as error:
            raise cannot_write(self.path, error) from error

    def check_room(self) -> None:
        """Raise if the disk is full, even though a row may still fit in the journal's last page."""
        probe = self.path.with_name(f".room-{time.time_ns()}")
        try:
            try:
                probe.write_bytes(bytes(4096))
            finally:
                probe.unlink(missing_ok=True)
        except OSError as error:
            raise cannot_write(self.path, error) from error

    def close(self) -> None:
        self._file.close()


def cannot_write(path: Path, error: OSError) -> RunError:
    return RunError(f"cannot write {path}: {error.strerror or error}. No earlier row is lost.")


def holds_rows(folder: Path) -> bool:
    return (folder / RESULTS).exists() or any(folder.glob(_JOURNALS))


def read_parquet(path: Path) -> pa.Table:
    """The table in `path`, if it is whole, ours, and of a schema that this release knows."""
    try:
        table = pq.ParquetFile(path).read()
    except (FileNotFoundError, PermissionError) as error:
        raise ConfigError(f"cannot read {path}: {os.strerror(error.errno or 0)}") from error
    except (pa.ArrowException, OSError) as error:
        with path.open("rb") as file:
            problem = "truncated or damaged" if file.read(4) == b"PAR1" else "not a Parquet file"
        raise ConfigError(f"{path} is {problem}") from error
    if "schema_version" not in table.column_names:
        raise ConfigError(f"{path} holds no sweeper results: it has no schema_version column")
    for version in table["schema_version"].unique().to_pylist():
        _check_version(version, path)
    return table


def read_run(folder: Path) -> pa.Table:
    """The rows of a run, be it finished, killed or still going."""
    # Journals first: one that `compact` deletes meanwhile is by then part of the Parquet file.
    newer = [part for path in sorted(folder.glob(_JOURNALS)) for part in _read_journal(path)]
    stored = read_parquet(folder / RESULTS) if (folder / RESULTS).exists() else to_table([])
    if not newer:
        return stored
    table = concat([stored, *newer])
    latest = {point: index for index, point in enumerate(table["point_id"].to_pylist())}
    if len(latest) < len(table):
        table = table.take(list(latest.values()))
    return _with_speedups(table)


def compact(folder: Path) -> pa.Table:
    """Write all the run's rows to results.parquet, and delete the journals that are closed."""
    closed = [path for path in folder.glob(_JOURNALS) if not _is_open(path)]
    table = read_run(folder)
    partial = folder / f".{RESULTS}.partial"
    try:
        with partial.open("wb") as file:
            pq.write_table(table, file, compression="zstd")
            file.flush()
            os.fsync(file.fileno())
        partial.replace(folder / RESULTS)
        for path in sorted(closed):
            path.unlink()
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise cannot_write(folder / RESULTS, error) from error
    return table


def _check_version(version: object, path: Path) -> None:
    if not isinstance(version, int | float) or not version >= 1:
        raise ConfigError(f"{path} holds no sweeper results: its schema_version is {version!r}")
    if version > SCHEMA_VERSION:
        raise ConfigError(
            f"{path} has schema_version {version:g}, and this sweeper reads up to "
            f"{SCHEMA_VERSION}: upgrade sweeper"
        )


def _read_journal(path: Path) -> Iterator[pa.Table]:
    """In parts, as rows take ten times the memory in Python that they take in Arrow."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        while lines := list(islice(file, _PART)):
            rows = []
            for line in lines:
                with suppress(ValueError):  # cut short by a kill or a full disk: it is no row
                    rows.append(json.loads(line))
            for version in {row.get("schema_version") for row in rows}:
                _check_version(version, path)
            yield to_table(rows)


def _is_open(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:  # locked, or there is no telling: keeping a journal is always safe
        return True
    return False


def _with_speedups(table: pa.Table) -> pa.Table:
    shapes, backends, baselines, medians = (
        table[name].to_pylist() for name in ("shape_id", "backend", "baseline", "median_us")
    )
    times = dict(zip(zip(shapes, backends, strict=True), medians, strict=True))
    against = (times.get(key) for key in zip(shapes, baselines, strict=True))
    speedups = [b / time if b and time else None for b, time in zip(against, medians, strict=True)]
    place = table.column_names.index("speedup")
    return table.set_column(place, "speedup", pa.array(speedups, pa.float64()))
