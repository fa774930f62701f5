"""What a single row can tell."""

import json
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from sweeper.errors import ConfigError
from sweeper.reporting.records import Row
from sweeper.results.later_columns import later_column
from sweeper.results.nccl_log import BACKEND as LOG
from sweeper.results.nccl_log import TEST_FAILED
from sweeper.results.schema import COLUMNS, NOT_SERVED

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


# Those that say which point a row is, in CSV and JSON that are not the rows themselves.
POINT_COLUMNS = ["point_id", "scenario", "backend", "backend_options", "model", "tp", "dtype"]
POINT_COLUMNS += ["world_size", "env", "mode", "l2", "label"]


def complete(rows: list[Row]) -> list[Row]:
    """Gives `rows` every fixed column, also where a user has dropped some, and returns them."""
    for name in ("backend", "median_us"):
        if rows and name not in rows[0]:
            raise ConfigError(f"these results have lost their {name} column, which a report needs")
    lacking = [name for name in COLUMNS if rows and name not in rows[0]]
    for row in rows:
        for name in lacking:
            row.setdefault(name, None)
        row["scenario"] = row["scenario"] or "results"
        row["backend"] = row["backend"] or "unnamed"
        row["status"] = row["status"] or ("ok" if row["median_us"] else "untimed")
        if row["parameters"] is None:
            row["parameters"] = [name for name in row if name not in COLUMNS and name[-3:] != "_us"]
    return rows


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def is_served(row: Row) -> bool:
    """False where a backend was listed for the sake of another of the sweep's scenarios."""
    if row["status"] != "unsupported":
        return True
    return bool(row["reason"] != NOT_SERVED.format(scenario=row["scenario"]))


def is_timed(row: Row) -> bool:
    return bool(row["status"] == "ok" and row["median_us"] and 0 < row["median_us"] < math.inf)


def is_only_checked(row: Row) -> bool:
    """It passed, in a run with `check_only=true`."""
    return bool(row["status"] == "ok" and row["median_us"] is None)


def is_log(rows: Sequence[Row]) -> bool:
    return bool(rows) and all(row["backend"] == LOG for row in rows)


def failures_in_log(rows: Iterable[Row]) -> list[str]:
    """What the nccl-tests logs among these rows say went wrong."""
    warnings = (text for row in rows if row["backend"] == LOG for text in row["warnings"] or ())
    return list(dict.fromkeys(text for text in warnings if text.startswith(TEST_FAILED)))


def has_links(row: Row) -> bool:
    """It has a time for each pair of ranks, and its own time is only the sum of their rounds."""
    by_rank = later_column(row, "link_us")
    return bool(by_rank) and isinstance(by_rank[0], list)


def hidden_shares(row: Row) -> dict[str, float]:
    """For the stage that ran behind the others: the per cent of it that cost no time."""
    shares = {stage: row.get(f"{stage}_hidden_pct") for stage in row["stages"] or ()}
    return {stage: share for stage, share in shares.items() if isinstance(share, int | float)}


def share_of_tolerance(row: Row) -> float | None:
    """The error over the tolerance. A check for equality has none."""
    if row["rel_error"] is None or math.isnan(row["rel_error"]) or not row["tolerance"]:
        return None
    return float(row["rel_error"] / row["tolerance"])


def is_comparable(row: Row) -> bool:
    """On a shared GPU a time measures the driver's time slices, and not the backend."""
    return is_timed(row) and not row["shared_gpu"]


def interval(row: Row) -> tuple[float, float]:
    """The median's 95% interval, or the samples' range where they are too few for one."""
    median = row["median_us"]
    low, high = row["ci_low_us"] or row["min_us"], row["ci_high_us"] or row["max_us"]
    return min(low or median, median), max(high or median, median)


@lru_cache(maxsize=1024)
def mapping(text: str | None) -> dict[str, Any]:
    """The content of a JSON column."""
    try:
        content = json.loads(text or "{}")
    except ValueError:
        content = text
    return content if isinstance(content, dict) else {"value": content}
