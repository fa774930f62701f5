"""The columns of results.parquet. docs/columns.md says what each means.

A scenario's parameters, declared work and stages add columns of their own, typed by their values.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

SCHEMA_VERSION = 1

Row = dict[str, Any]

NOT_RUN = frozenset({"unavailable", "unsupported"})
NOT_SERVED = "it does not serve {scenario}"  # an `unsupported` reason that reports leave out
FAILED = frozenset({"wrong", "error", "oom", "crashed", "timeout", "skipped"})

_TEXT, _INT, _REAL = pa.string(), pa.int64(), pa.float64()
_TIME = pa.timestamp("us", tz="UTC")

_BEFORE_PARAMETERS = {
    "schema_version": _INT,
    "run_id": _TEXT,
    "point_id": _TEXT,
    "shape_id": _TEXT,  # like point_id, less the backend: equal for the rows that race each other
    "scenario": _TEXT,
    "backend": _TEXT,
    "backend_options": _TEXT,  # JSON
    "kind": _TEXT,
    "label": _TEXT,
    "model": _TEXT,
    "q_heads": _INT,
    "kv_heads": _INT,
    "head_dim": _INT,
    "tp": _INT,
    "dtype": _TEXT,
    "world_size": _INT,
    "nnodes": _INT,
    "env": _TEXT,  # JSON
    "mode": _TEXT,
    "l2": _TEXT,
    "parameters": pa.list_(_TEXT),  # which columns hold the scenario's parameters
}
_AFTER_PARAMETERS = {
    "status": _TEXT,
    "reason": _TEXT,
    "warnings": pa.list_(_TEXT),
    "shared_gpu": pa.bool_(),
    "median_us": _REAL,
    "ci_low_us": _REAL,
    "ci_high_us": _REAL,
    "min_us": _REAL,
    "mean_us": _REAL,
    "p90_us": _REAL,
    "p95_us": _REAL,
    "max_us": _REAL,
    "stdev_us": _REAL,
    "cv": _REAL,
    "samples_us": pa.list_(_REAL),  # in the order taken
    "median_us_by_rank": pa.list_(_REAL),
    "warmup": _INT,
    "iterations": _INT,
    "stages": pa.list_(_TEXT),  # each has the columns <stage>_us, <stage>_min_us, <stage>_max_us
    "flops": _REAL,
    "bytes": _INT,
    "tflops": _REAL,
    "gb_s": _REAL,
    "algbw_gb_s": _REAL,
    "busbw_gb_s": _REAL,
    "roofline_pct": _REAL,
    "ceiling_gb_s": _REAL,
    "ceiling_tflops": _REAL,
    "peak_bytes_by_rank": pa.list_(_INT),
    "baseline": _TEXT,
    "speedup": _REAL,
    "rel_error": _REAL,
    "tolerance": _REAL,
    "max_abs_error": _REAL,
    "cosine": _REAL,
    "checked_fraction": _REAL,
    "strides": _TEXT,  # JSON
    "kernels": pa.list_(_TEXT),
    "backend_detail": _TEXT,
    "device": _TEXT,
    "device_name": _TEXT,
    "compute_capability": _TEXT,
    "sm_clock_mhz": _INT,
    "sweeper_version": _TEXT,
    "torch_version": _TEXT,
    "cuda_version": _TEXT,
    "rocm_version": _TEXT,
    "cudnn_version": _TEXT,
    "nccl_version": _TEXT,
    "driver_version": _TEXT,
    "backend_version": _TEXT,
    "worker_env": _TEXT,  # JSON: the variables that affect results
    "started_at": _TIME,
    "ended_at": _TIME,
    "seed": _INT,
    "rerun": _TEXT,
}
COLUMNS = _BEFORE_PARAMETERS | _AFTER_PARAMETERS


def to_table(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    """Rows as a table with every fixed column. Times are datetimes or microseconds since 1970."""
    names = _in_order(name for row in rows for name in row)
    return pa.table({name: _column(name, [row.get(name) for row in rows]) for name in names})


def concat(tables: Sequence[pa.Table]) -> pa.Table:
    """The rows of all `tables`, as `to_table` would have typed them together."""
    columns = {}
    for name in _in_order(name for table in tables for name in table.column_names):
        parts = [t[name] if name in t.column_names else pa.nulls(len(t)) for t in tables]
        types = {part.type for part in parts} - {pa.null()}
        if len(types) == 1:
            pieces = [pa.table({name: part}) for part in parts]
            columns[name] = pa.concat_tables(pieces, promote_options="default")[name]
        else:
            columns[name] = _column(name, [value for part in parts for value in part.to_pylist()])
    return pa.table(columns)


def _in_order(names: Iterable[str]) -> list[str]:
    extra = (name for name in dict.fromkeys(names) if name not in COLUMNS)
    return [*_BEFORE_PARAMETERS, *extra, *_AFTER_PARAMETERS]


def _column(name: str, values: list[Any]) -> pa.Array:
    if name == "flops":  # a count that can pass 2**63
        values = [None if value is None else float(value) for value in values]
    if name == "bytes":  # which can too, but only in a point that no memory holds
        values = [value if value is None or value < 2**63 else None for value in values]
    try:
        return pa.array(values, COLUMNS.get(name))
    except (pa.ArrowException, OverflowError, UnicodeError):  # an odd value must not cost the table
        if COLUMNS.get(name, _TEXT) != _TEXT:
            raise
        texts = (None if value is None else str(value).encode(errors="replace") for value in values)
        return pa.array(texts, _TEXT)
