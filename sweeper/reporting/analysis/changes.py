"""Gives each point of two runs a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from sweeper.reporting.analysis import matching
from sweeper.reporting.analysis.significance import RUN_TO_RUN, Pooled, discoveries, p_slower
from sweeper.reporting.records import Row
from sweeper.reporting.rows import (
    interval,
    is_comparable,
    is_only_checked,
    is_served,
    is_timed,
)
from sweeper.results.later_columns import overlapped
from sweeper.results.nccl_log import BACKEND as LOG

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
    "other variant",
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
        is_ours = self.base and self.base["backend"] != LOG
        row = self.base if not self.new or (is_ours and self.new["backend"] == LOG) else self.new
        assert row is not None
        return row

    @property
    def matched(self) -> bool:
        return bool(self.base and self.new)

    @cached_property
    def ratio(self) -> float | None:
        """The new median over the old, if they are by one clock."""
        if self.base and self.new and _timed_alike(self.base, self.new):
            return float(self.new["median_us"] / self.base["median_us"])
        return None


def compare(
    base: Sequence[Row], new: Sequence[Row], threshold: float, ignore_options: bool
) -> list[Change]:
    pairs, variants = matching.pairs(base, new), set[int]()
    for more, rows in matching.across_options(base, new) if ignore_options else ():
        pairs += more
        variants.update(map(id, rows))
    changes = _judge(pairs, threshold)
    used = {id(row) for pair in pairs for row in pair}
    for row in (row for row in base if id(row) not in used):
        changes.append(
            Change(row, None, "other variant" if id(row) in variants else "only in base")
        )
    for row in (row for row in new if id(row) not in used):
        changes.append(Change(None, row, "other variant" if id(row) in variants else "only in new"))
    return [c for c in changes if any(row and is_served(row) for row in (c.base, c.new))]


def sides(changes: Sequence[Change]) -> tuple[list[Row], list[Row]]:
    """The matched rows of BASE, and those of NEW."""
    matched = [(change.base, change.new) for change in changes if change.base and change.new]
    return [base for base, _ in matched], [new for _, new in matched]


def _judge(pairs: Sequence[matching.Pair], threshold: float) -> list[Change]:
    changes = [Change(base, new, _by_medians(base, new, threshold)) for base, new in pairs]
    sampled = [
        index
        for index, (base, new) in enumerate(pairs)
        if changes[index].ratio and all(is_comparable(r) and r["samples_us"] for r in (base, new))
    ]
    before, now = (Pooled.of([pairs[i][side]["samples_us"] for i in sampled]) for side in (0, 1))
    for verdict, p_values in ("slower", p_slower(before, now)), ("faster", p_slower(now, before)):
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
