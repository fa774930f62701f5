"""The columns of results.parquet. docs/columns.md says what each means.

A scenario's parameters, declared work and stages add columns of their own, typed by their values.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from sweeper.results.later_columns import LATER_COLUMNS, with_overlap

SCHEMA_VERSION = 1

Row = dict[str, Any]

NOT_RUN = frozenset({"unavailable", "unsupported"})
NOT_SERVED = "it does not serve {scenario}"  # an `unsupported` reason that reports leave out
FAILED = frozenset({"wrong", "error", "oom", "crashed", "timeout", "skipped"})

_TEXT, _INT, _REAL = pa.string(), pa.int64(), pa.float64()
_TIME = pa.timestamp("us", tz="UTC")


def _columns(kind: pa.DataType, names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names.split(), kind)


_BEFORE_PARAMETERS = {
    "schema_version": _INT,
    **_columns(_TEXT, "run_id point_id shape_id scenario backend backend_options kind label model"),
    **_columns(_INT, "q_heads kv_heads head_dim v_head_dim tp"),
    "layer_group": _TEXT,
    "layer_count": _INT,
    "left_out": pa.list_(_TEXT),
    **_columns(_TEXT, "trace trace_hash phase"),
    "calls": _INT,
    "terms": _TEXT,
    "dtype": _TEXT,
    **_columns(_INT, "world_size nnodes"),
    **_columns(_TEXT, "env mode l2"),
    "parameters": pa.list_(_TEXT),  # which columns hold the scenario's parameters
}
_AFTER_PARAMETERS = {
    **_columns(_TEXT, "status reason"),
    "log_file": _TEXT,
    **_columns(pa.list_(_TEXT), "log_tail warnings"),
    "shared_gpu": pa.bool_(),
    **_columns(_REAL, "median_us ci_low_us ci_high_us min_us mean_us p90_us p95_us max_us"),
    **_columns(_REAL, "stdev_us cv"),
    **_columns(pa.list_(_REAL), "samples_us median_us_by_rank"),
    **_columns(_INT, "warmup iterations"),
    "overlap": pa.bool_(),
    **_columns(_REAL, "plan_us in_model_us"),
    "stages": pa.list_(_TEXT),  # each has the columns <stage>_us, <stage>_min_us, <stage>_max_us
    **_columns(pa.list_(pa.list_(_REAL)), "link_us link_min_us"),
    "flops": _REAL,
    "bytes": _INT,
    **_columns(_REAL, "tflops gb_s algbw_gb_s busbw_gb_s roofline_pct ceiling_gb_s ceiling_tflops"),
    "peak_bytes_by_rank": pa.list_(_INT),
    "baseline": _TEXT,
    **_columns(_REAL, "speedup rel_error tolerance max_abs_error cosine checked_fraction"),
    "checked_calls": _INT,
    "strides": _TEXT,
    "kernels": pa.list_(_TEXT),
    **_columns(_TEXT, "backend_detail device device_name compute_capability"),
    "sm_clock_mhz": _INT,
    **_columns(pa.list_(_TEXT), "host_by_rank gpu_uuid_by_rank pci_address_by_rank"),
    **_columns(_TEXT, "sweeper_version torch_version cuda_version rocm_version cudnn_version"),
    **_columns(_TEXT, "nccl_version driver_version backend_version worker_env git_commit"),
    "git_clean": pa.bool_(),
    **_columns(_TIME, "started_at ended_at"),
    "seed": _INT,
    "rerun": _TEXT,
}
COLUMNS = _BEFORE_PARAMETERS | _AFTER_PARAMETERS
# Release 0.1 left these names to scenarios. One that uses them keeps its own values, of any type.
_ADDED_LATER = {"overlap", "plan_us", "in_model_us", "checked_calls", *LATER_COLUMNS}
RESERVED = COLUMNS.keys() - _ADDED_LATER


def to_table(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    """Rows as a table with every fixed column. Times are datetimes or microseconds since 1970."""
    names = _in_order(name for row in rows for name in row)
    return pa.table({name: _column(name, [row.get(name) for row in rows]) for name in names})


def empty_table() -> pa.Table:
    """Unlike `to_table([])`, this does not make pyarrow import pandas, which would delay a run."""
    return pa.Table.from_batches([], pa.schema(COLUMNS))


def concat(tables: Sequence[pa.Table]) -> pa.Table:
    """The rows of all `tables`, as `to_table` would have typed them together.

    Older rows get their `overlap`, so a resumed run of release 0.1 says how all of it was timed.
    """
    columns = {}
    for name in _in_order(name for table in tables for name in table.column_names):
        parts = [t[name] if name in t.column_names else pa.nulls(len(t)) for t in tables]
        types = {part.type for part in parts} - {pa.null()}
        if len(types) == 1:
            pieces = [pa.table({name: part}) for part in parts]
            columns[name] = pa.concat_tables(pieces, promote_options="default")[name]
        else:
            columns[name] = _column(name, [value for part in parts for value in part.to_pylist()])
    return with_overlap(pa.table(columns))


def _in_order(names: Iterable[str]) -> list[str]:
    extra = (name for name in dict.fromkeys(names) if name not in COLUMNS)
    return [*_BEFORE_PARAMETERS, *extra, *_AFTER_PARAMETERS]


def _column(name: str, values: list[Any]) -> pa.Array:
    if name == "flops":  # a count that can pass 2**63
        values = [None if value is None else float(value) for value in values]
    if name == "bytes":  # which can too, but only in a point that no memory holds
        values = [value if value is None or value < 2**63 else None for value in values]
    if name == "overlap":
        values = _flags_beside_others(values)
    if name in _ADDED_LATER and all(value is None for value in values):
        return pa.nulls(len(values), COLUMNS[name])
    kind = COLUMNS[name] if name in RESERVED else None
    try:
        return pa.array(values, kind)
    except (pa.ArrowException, OverflowError, UnicodeError):  # an odd value must not cost the table
        if kind not in (None, _TEXT):
            raise
        texts = (None if value is None else str(value).encode(errors="replace") for value in values)
        return pa.array(texts, _TEXT)


def _flags_beside_others(values: list[Any]) -> list[Any]:
    """A scenario's own `overlap` keeps its type if it can: in other rows, a null also says true."""
    if all(value is None or isinstance(value, bool) for value in values):
        return values
    if any(value is False for value in values):
        return [None if value is None else str(value) for value in values]
    return [None if value is True else value for value in values]
