"""Matches the points of two runs, and gives each pair a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from sweeper.errors import ConfigError
from sweeper.reporting.analysis.significance import RUN_TO_RUN, discoveries, p_slower
from sweeper.reporting.rows import (
    grouped,
    interval,
    is_comparable,
    is_only_checked,
    is_served,
    is_timed,
)
from sweeper.results.later_columns import overlapped
from sweeper.results.nccl_log import BACKEND as LOG
from sweeper.results.schema import Row

ChangeKind = Literal[
    "broken",
    "slower",
    "faster",
    "fixed",
    "noisy",
    "same",
    "timed differently",
    "checked",
    "not ok",
    "only in base",
    "only in new",
]
FAILING: tuple[ChangeKind, ...] = ("broken", "slower")


@dataclass(frozen=True)
class Change:
    base: Row | None
    new: Row | None
    verdict: ChangeKind
    p_value: float | None = None  # of the rank test, in the direction of the change

    @property
    def row(self) -> Row:
        """The side that says most about the point."""
        sides = [row for row in (self.new, self.base) if row]
        return next((row for row in sides if row["backend"] != LOG), sides[0])

    @property
    def matched(self) -> bool:
        return bool(self.base and self.new)

    @property
    def ratio(self) -> float | None:
        """The new median over the old, if they are by one clock."""
        if self.base and self.new and _timed_alike(self.base, self.new):
            return float(self.new["median_us"] / self.base["median_us"])
        return None


def is_log(rows: Sequence[Row]) -> bool:
    return bool(rows) and all(row["backend"] == LOG for row in rows)


def compare(base: Sequence[Row], new: Sequence[Row], threshold: float) -> list[Change]:
    if is_log(base):
        pairs = [(old, row) for row, old in _against_log(new, base)]
    elif is_log(new):
        pairs = _against_log(base, new)
    else:
        pairs = _by_point(base, new)
    changes = _judge(pairs, threshold)
    used = {id(row) for pair in pairs for row in pair}
    changes += [Change(row, None, "only in base") for row in base if id(row) not in used]
    changes += [Change(None, row, "only in new") for row in new if id(row) not in used]
    return [c for c in changes if any(row and is_served(row) for row in (c.base, c.new))]


def _by_point(base: Sequence[Row], new: Sequence[Row]) -> list[tuple[Row, Row]]:
    for side, rows in (("BASE", base), ("NEW", new)):
        if not all(row["point_id"] for row in rows):
            raise ConfigError(f"{side} has lost its point_id column, by which points are matched")
        if len({row["point_id"] for row in rows}) < len(rows):
            raise ConfigError(f"{side} holds some points more than once: give one run on each side")
    old = {row["point_id"]: row for row in base}
    return [(old[row["point_id"]], row) for row in new if row["point_id"] in old]


def _against_log(rows: Sequence[Row], log: Sequence[Row]) -> list[tuple[Row, Row]]:
    """Each row with the log's line of the same collective, ranks and size.

    nccl-tests times the library's own collective, so of several backends only the baseline is
    matched. Of several lines, those of the same type and operation count, and of them the median.
    """

    def key(row: Row) -> tuple[object, ...]:
        return row["scenario"], row["world_size"], row.get("size_bytes")

    lines = grouped(log, key)
    with_baseline = {row["scenario"] for row in rows if row["backend"] == row["baseline"]}
    pairs = []
    for row in rows:
        is_wanted = row["backend"] == row["baseline"] or row["scenario"] not in with_baseline
        if is_wanted and key(row) in lines:
            alike = lines[key(row)]
            alike = [line for line in alike if line["redop"] == row.get("redop", "sum")] or alike
            alike = [line for line in alike if line["dtype"] == row["dtype"]] or alike
            alike = sorted(alike, key=lambda line: line["median_us"] or 0)
            pairs.append((row, alike[len(alike) // 2] if is_timed(alike[0]) else alike[0]))
    return pairs


def _judge(pairs: Sequence[tuple[Row, Row]], threshold: float) -> list[Change]:
    changes = [Change(base, new, _by_medians(base, new, threshold)) for base, new in pairs]
    sampled = {
        index: (base["samples_us"], new["samples_us"])
        for index, (base, new) in enumerate(pairs)
        if _timed_alike(base, new)
        and all(is_comparable(row) and row["samples_us"] for row in (base, new))
    }
    for verdict, order in (("slower", 1), ("faster", -1)):
        p_values = [p_slower(*samples[::order]) for samples in sampled.values()]
        for index, p_value, stands in zip(sampled, p_values, discoveries(p_values), strict=True):
            if (change := changes[index]).verdict == verdict:
                kind = change.verdict if stands else "noisy"
                changes[index] = replace(change, verdict=kind, p_value=p_value)
    return changes


def _timed_alike(base: Row, new: Row) -> bool:
    return is_timed(base) and is_timed(new) and {overlapped(base), overlapped(new)} != {True, False}


def _by_medians(base: Row, new: Row, threshold: float) -> ChangeKind:
    """The verdict from the medians and intervals alone, before the rank test."""
    was_ok, is_ok = (is_timed(row) or is_only_checked(row) for row in (base, new))
    if not was_ok:
        return "fixed" if is_ok else "not ok"
    if not is_ok:
        return "broken"
    if not (is_timed(base) and is_timed(new)):
        return "checked"
    if not _timed_alike(base, new):
        return "timed differently"
    if not (is_comparable(base) and is_comparable(new)):
        return "noisy"
    change = new["median_us"] / base["median_us"] - 1
    if abs(change) > threshold:
        return "slower" if change > 0 else "faster"
    if not (base["samples_us"] and new["samples_us"]):
        return "same"
    # The intervals must leave no room for a change that is well beyond the threshold.
    (base_low, base_high), (new_low, new_high) = interval(base), interval(new)
    furthest = max(new_high / base_low - 1, 1 - new_low / base_high)
    enough = min(len(base["samples_us"]), len(new["samples_us"])) >= 3
    return "same" if enough and furthest <= 2 * max(threshold, RUN_TO_RUN) else "noisy"
