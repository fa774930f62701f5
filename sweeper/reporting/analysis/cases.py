"""Rows sorted into cases, and who won each.

A case is the backends of one shape in one run. Rows of different runs never race each other: they
did not take turns on one device, so their ratio would hold the difference between the runs. Nor
do rows of different clocks.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.facets import (
    REPEAT,
    Facets,
    Setting,
    backend_names,
    distinguishing_keys,
    facets,
    grid_options,
    name_plain_rows,
)
from sweeper.reporting.analysis.significance import RUN_TO_RUN
from sweeper.reporting.records import Row
from sweeper.reporting.rows import (
    grouped,
    interval,
    is_comparable,
    is_only_checked,
    is_served,
    is_timed,
)
from sweeper.results.later_columns import overlapped
from sweeper.results.schema import FAILED

_KINDS = {"approximate": 1, "bound": 2}
_FEW_VARIANTS = 6


@dataclass(frozen=True, eq=False)
class CaseResults:
    facets: Facets
    rows: dict[str, Row]  # by the backend's name

    @cached_property
    def ranking(self) -> list[str]:
        """The backends that can win, the fastest first."""
        return sorted((name for name, row in self.rows.items() if can_win(row)), key=self.time)

    @cached_property
    def leaders(self) -> list[str]:
        """The fastest backend, and those within the noise of it."""
        return [name for name in self.ranking if not self._is_ahead(self.ranking[0], name)]

    @property
    def winner(self) -> str | None:
        return self.leaders[0] if len(self.leaders) == 1 else None

    def time(self, backend: str) -> float:
        return float(self.rows[backend]["median_us"])

    def setting(self, keys: Sequence[str]) -> Setting:
        return tuple((key, self.facets.get(key)) for key in keys)

    def label(self, keys: Sequence[str]) -> str:
        return fmt.label(self.facets, keys)

    def _is_ahead(self, first: str, second: str) -> bool:
        fast, slow = self.time(first), self.time(second)
        # The errors of the two medians are independent, so they add in quadrature.
        fast_end, slow_end = interval(self.rows[first])[1], interval(self.rows[second])[0]
        noise = math.hypot(fast_end - fast, slow - slow_end)
        return slow - fast > max(noise, fast * RUN_TO_RUN)


class Entry(NamedTuple):
    case: CaseResults
    backend: str
    row: Row


@dataclass(frozen=True, eq=False)
class Section:
    """The cases of one scenario in one run."""

    title: str
    cases: list[CaseResults]
    keys: list[str]  # the facets that tell the cases apart
    common: Setting  # those that they share

    def entries(self) -> Iterator[Entry]:
        return (Entry(case, *item) for case in self.cases for item in case.rows.items())

    @cached_property
    def rows(self) -> list[Row]:
        return [row for case in self.cases for row in case.rows.values()]

    @cached_property
    def timed(self) -> list[Entry]:
        return [entry for entry in self.entries() if is_timed(entry.row)]

    @cached_property
    def checked(self) -> list[Entry]:
        """The points that were checked and not timed, with those that failed beside them."""
        timed = {entry.case for entry in self.timed}
        entries = [
            entry
            for entry in self.entries()
            if is_only_checked(entry.row)
            or (entry.row["status"] in FAILED and entry.case not in timed)
        ]
        # Where all failed, nothing tells which kind of run it was. A wrong row was checked, though.
        telling = ("ok",) if timed else ("ok", "wrong")
        return entries if any(entry.row["status"] in telling for entry in entries) else []

    @cached_property
    def kinds(self) -> dict[str, str]:
        """The kind of each backend that has a time: the baseline first, and bounds last."""
        kinds = {name: row["kind"] or "" for _, name, row in self.timed}
        order = sorted(kinds, key=lambda name: (name != self.baseline, _KINDS.get(kinds[name], 0)))
        return {name: kinds[name] for name in order}

    @cached_property
    def baseline(self) -> str | None:
        """What the speedups are against, if there are any."""
        names = {row["baseline"] for _, _, row in self.timed if row["speedup"]}
        if len(names) > 1 or None in names:
            return "its baseline"
        return names.pop() if names else None

    @cached_property
    def baselines(self) -> list[str | None]:
        """Its own, then the others that a reader may choose."""
        comparable = {name for _, name, row in self.timed if is_comparable(row)}
        others = [name for name in self.kinds if name in comparable - {self.baseline}]
        return [self.baseline, *(others if len(comparable) > 1 else ())]

    def speedup(self, case: CaseResults, name: str, baseline: str) -> float | None:
        """Over its own baseline it is the stored one, as that backend's rows may be left out."""
        if name not in case.rows or not is_comparable(case.rows[name]):
            return None
        if baseline == self.baseline:
            return float(case.rows[name]["speedup"] or 0) or None
        has_time = baseline in case.rows and is_comparable(case.rows[baseline])
        return case.time(baseline) / case.time(name) if has_time else None

    def speedups(self, name: str, baseline: str) -> NDArray[np.float64]:
        """On the shapes that both ran."""
        if baseline == self.baseline:
            return np.fromiter(
                filter(None, (self.speedup(c, name, baseline) for c in self.cases)), float
            )
        ratios = self._times[baseline] / self._times[name]
        return ratios[~np.isnan(ratios)]

    @cached_property
    def _times(self) -> dict[str, NDArray[np.float64]]:
        """Each backend's, by case. NaN where it has none that can be compared."""
        times = {name: np.full(len(self.cases), np.nan) for name in self.kinds}
        for place, case in enumerate(self.cases):
            for name in (name for name, row in case.rows.items() if is_comparable(row)):
                times[name][place] = case.time(name)
        return times

    @cached_property
    def axes(self) -> list[str]:
        """The numeric keys, the one with the most values first."""
        keys = [key for key in self.keys if key != REPEAT]
        values = {key: {case.facets.get(key) for case in self.cases} for key in keys}
        numeric = [key for key in values if all(type(v) in (int, float) for v in values[key])]
        return sorted(numeric, key=lambda key: -len(values[key]))

    @cached_property
    def grids(self) -> dict[str, list[list[Entry]]]:
        """For each backend with several variants: those of each case, the fastest first."""
        variants = (e for e in self.timed if is_comparable(e.row) and grid_options(e.row)[1])
        families = grouped(variants, lambda entry: grid_options(entry.row)[0])
        return {
            family: [sorted(one, key=lambda e: e.row["median_us"]) for one in by_case.values()]
            for family, entries in families.items()
            if len(by_case := grouped(entries, lambda entry: entry.case)) < len(entries)
        }

    @cached_property
    def condensed(self) -> "Section":
        """Of a large grid, only the variants that come first or second on some shape."""
        hidden: set[str] = set()
        for by_case in self.grids.values():
            if len(names := {entry.backend for one in by_case for entry in one}) > _FEW_VARIANTS:
                hidden |= names - {entry.backend for one in by_case for entry in one[:2]}
        if not (hidden := hidden - {self.baseline}):
            return self
        rows = ({k: row for k, row in c.rows.items() if k not in hidden} for c in self.cases)
        cases = list(map(CaseResults, (case.facets for case in self.cases), rows))
        return replace(self, cases=cases)

    def along(self, key: str) -> dict[Setting, list[CaseResults]]:
        """The cases that differ in `key` alone, by what they share."""
        others = [other for other in self.keys if other != key]
        return grouped(self.cases, lambda case: case.setting(others))

    def name(self, case: CaseResults) -> str:
        return fmt.settings(case.setting(self.keys))

    def place(self, entry: Entry) -> str:
        return f"{entry.backend} at {self.name(entry.case)}" if self.keys else entry.backend

    def has(self, column: str) -> bool:
        return any(row[column] for _, _, row in self.timed)


def sections(rows: Sequence[Row]) -> list[Section]:
    several_runs = len({row["run_id"] for row in rows}) > 1
    result = []
    served = filter(is_served, rows)
    for (run, scenario), group in grouped(served, lambda r: (r["run_id"], r["scenario"])).items():
        cases = _cases(group)
        keys, common = distinguishing_keys([case.facets for case in cases])
        if not any(map(is_timed, group)):
            common = tuple(pair for pair in common if pair[0] != fmt.CLOCK)
        title = f"{scenario} ({run})" if several_runs else scenario
        result.append(Section(title, in_order(cases, keys), keys, common))
    return result


def can_win(row: Row) -> bool:
    return is_comparable(row) and row["kind"] == "exact"


def _cases(rows: Sequence[Row]) -> list[CaseResults]:
    cases: dict[tuple[Any, int], CaseResults] = {}
    seen: Counter[tuple[Any, str]] = Counter()
    for name, row in zip(backend_names(rows), rows, strict=True):
        clock = overlapped(row)
        shape = (row["shape_id"] or tuple(facets(row).items()), clock)
        seen[shape, name] += 1
        key = (shape, seen[shape, name])
        if key not in cases:
            cases[key] = CaseResults(facets(row) | {fmt.CLOCK: clock}, {})
        cases[key].rows[name] = row
    name_plain_rows([case.facets for case in cases.values()])
    # A point that is there twice, or shapes whose difference a user has dropped, get a number.
    alike = grouped(cases.values(), lambda case: tuple(case.facets.items())).values()
    if len(alike) < len(cases):
        for twins in alike:
            for number, case in enumerate(twins, 1):
                case.facets[REPEAT] = number
    return list(cases.values())


def in_order(cases: list[CaseResults], keys: Sequence[str]) -> list[CaseResults]:
    """Numbers ascending, and other values in the order in which they first came."""
    first: dict[tuple[str, Any], int] = {}

    def position(case: CaseResults) -> list[tuple[int, float]]:
        return [
            (0, v) if type(v) in (int, float) else (1, first.setdefault((key, v), len(first)))
            for key, v in case.setting(keys)
        ]

    return sorted(cases, key=position)
