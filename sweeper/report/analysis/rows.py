"""A DataFrame's rows as plain Python values, and what a single row can tell."""

import json
import math
from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from sweeper.errors import ConfigError
from sweeper.results.schema import COLUMNS, NOT_SERVED, Row

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

Facets = dict[str, Any]

# Medians of the same point differ by up to this much between runs, however steady each run is.
RUN_TO_RUN = 0.02


def values(column: "pd.Series[Any]") -> list[Any]:
    """The column with None for null, and lists for arrays."""
    if column.dtype == float and COLUMNS.get(str(column.name)) != COLUMNS["median_us"]:
        known = column.dropna()
        if ((known % 1 == 0) & (known.abs() < 2**63)).all():
            column = column.astype("Int64")  # pandas makes floats of whole numbers with gaps
    items = column.astype(object).where(column.notna(), None).tolist()
    if column.dtype != object:
        return items
    return [item.tolist() if isinstance(item, np.ndarray) else item for item in items]


def records(frame: pd.DataFrame) -> list[Row]:
    columns = [values(frame[name]) for name in frame.columns]
    return [dict(zip(frame.columns, row, strict=True)) for row in zip(*columns, strict=True)]


def complete(frame: pd.DataFrame) -> list[Row]:
    """Rows with every fixed column, also where a user has dropped some."""
    for name in ("backend", "median_us"):
        if name not in frame.columns and len(frame):
            raise ConfigError(f"these results have lost their {name} column, which a report needs")
    blank = dict.fromkeys(COLUMNS)
    extra = [name for name in frame.columns if name not in COLUMNS]
    rows = [blank | row for row in records(frame)]
    for row in rows:
        row["scenario"] = row["scenario"] or "results"
        row["backend"] = row["backend"] or "unnamed"
        row["status"] = row["status"] or ("ok" if row["median_us"] else "untimed")
        if row["parameters"] is None:
            row["parameters"] = [name for name in extra if not name.endswith("_us")]
    return rows


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def is_served(row: Row) -> bool:
    """False where a backend was listed for the sake of another of the sweep's scenarios."""
    reason = NOT_SERVED.format(scenario=row["scenario"])
    return (row["status"], row["reason"]) != ("unsupported", reason)


def is_timed(row: Row) -> bool:
    return bool(row["status"] == "ok" and row["median_us"] and 0 < row["median_us"] < math.inf)


def is_comparable(row: Row) -> bool:
    """Whether the time says something of the backend. On a shared GPU it is that of the slicing."""
    return is_timed(row) and not row["shared_gpu"]


def can_win(row: Row) -> bool:
    return is_comparable(row) and row["kind"] == "exact"


def interval(row: Row) -> tuple[float, float]:
    """The median's 95% interval, or the samples' range where they are too few for one."""
    median = row["median_us"]
    return (
        min(row["ci_low_us"] or row["min_us"] or median, median),
        max(row["ci_high_us"] or row["max_us"] or median, median),
    )


def facets(row: Row) -> Facets:
    """What the row asked for, apart from the backend, from the general to the particular."""
    heads = (row["q_heads"], row["kv_heads"], row["head_dim"])
    asked = {
        "model": row["model"],
        "tp": row["tp"],
        "heads": "/".join(map(str, heads)) if all(heads) else None,
        "dtype": row["dtype"],
        "world_size": row["world_size"],
        "nnodes": row["nnodes"],
        **{name: str(content) for name, content in mapping(row["env"]).items()},
        "label": row["label"] or None,
    }
    for name in row["parameters"]:
        asked[name] = _hashable(row.get(name))
    return asked | {"mode": row["mode"], "l2": row["l2"]}


@lru_cache(maxsize=1024)
def mapping(text: str | None) -> dict[str, Any]:
    """The content of a JSON column."""
    try:
        content = json.loads(text or "{}")
    except ValueError:
        content = text
    return content if isinstance(content, dict) else {"value": content}


def _hashable(content: Any) -> Any:
    if isinstance(content, list):
        return tuple(content)
    return str(content) if isinstance(content, dict) else content
