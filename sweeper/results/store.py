"""A run's rows on disk.

Each row is appended to a journal as soon as it is known. `compact` folds the journals into
results.parquet, which is replaced in one step. A run's rows are those of both, and of two rows
for one point the later counts.
"""

import ctypes
import fcntl
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from sweeper.errors import ConfigError, RunError
from sweeper.results.schema import SCHEMA_VERSION, Row, concat, empty_table, to_table
from sweeper.results.stats import speedups

RESULTS, PLAN = "results.parquet", "plan.jsonl"
_JOURNALS = "rows-*.jsonl"
_PART = 2000  # rows
_RESERVE = 2**20  # bytes: enough for the rows of a case, which may all be on their way at once
_KEEP_SIZE = 1  # FALLOC_FL_KEEP_SIZE, which `os` does not offer
_fallocate = ctypes.CDLL(None).fallocate


class Journal:
    """One writer's rows, a line each. It is locked while open, so `compact` leaves it alone."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / _JOURNALS.replace("*", f"{time.time_ns()}-{os.getpid()}")
        with writing(self.path):
            self._file = self.path.open("xb", buffering=0)
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(self._file, fcntl.LOCK_EX)
        self._reserve()

    def append(self, row: Row) -> None:
        line = json.dumps(row).encode() + b"\n"
        with writing(self.path):
            while line:
                line = line[self._file.write(line) :]
            os.fsync(self._file.fileno())
        self._reserve()

    def _reserve(self) -> None:
        """Claim room for the next rows, as a backend may fill the disk while one is on its way."""
        with writing(self.path):
            room = min(_RESERVE, shutil.disk_usage(self.path).free // 4)
        start, length = ctypes.c_int64(self._file.tell()), ctypes.c_int64(room)
        _fallocate(self._file.fileno(), _KEEP_SIZE, start, length)

    def check_room(self) -> None:
        """Raise if the disk is full, even though a row may still fit in the journal's reserve."""
        with writing(self.path), tempfile.TemporaryFile(dir=self.path.parent) as probe:
            probe.write(bytes(4096))

    def close(self) -> None:
        with suppress(OSError), self._file:
            self._file.truncate()  # gives the reserve back: a run may have a journal for each job


@contextmanager
def writing(path: Path | str, on_failure: Callable[[], object] = lambda: None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        with suppress(OSError):
            on_failure()
        cause = error.strerror or error
        raise RunError(f"cannot write {path}: {cause}. No earlier row is lost.") from error


def is_run(folder: Path) -> bool:
    return (folder / RESULTS).exists() or (folder / PLAN).exists() or any(folder.glob(_JOURNALS))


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
    stored = read_parquet(folder / RESULTS) if (folder / RESULTS).exists() else empty_table()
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
    with writing(folder / RESULTS, on_failure=partial.unlink):
        with partial.open("wb") as file:
            pq.write_table(table, file, compression="zstd")
            file.flush()
            os.fsync(file.fileno())
        partial.replace(folder / RESULTS)
        for path in sorted(closed):
            path.unlink()
    return table


def _check_version(version: object, path: Path) -> None:
    if not isinstance(version, int | float) or not version >= 1:
        raise ConfigError(f"{path} holds no sweeper results: its schema_version is {version!r}")
    if version > SCHEMA_VERSION:
        advice = f"this sweeper reads up to {SCHEMA_VERSION}: upgrade sweeper"
        raise ConfigError(f"{path} has schema_version {version:g}, and {advice}")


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
    columns = (table[name].to_pylist() for name in ("shape_id", "backend", "baseline", "median_us"))
    column = pa.array(speedups(list(zip(*columns, strict=True))), pa.float64())
    return table.set_column(table.column_names.index("speedup"), "speedup", column)
