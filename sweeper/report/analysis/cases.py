"""Rows sorted into races, and who won each.

A race is the backends of one shape in one run. Rows of different runs never race each other: they
did not take turns on one device, so their ratio would hold the difference between the runs.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sweeper.report import formatting as fmt
from sweeper.report.analysis.rows import (
    RUN_TO_RUN,
    Facets,
    can_win,
    facets,
    grouped,
    interval,
    is_served,
    is_timed,
    mapping,
)
from sweeper.results.schema import Row

Setting = tuple[tuple[str, Any], ...]

_KINDS = {"approximate": 1, "bound": 2}
_REPEAT = "repeat"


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

    def _is_ahead(self, first: str, second: str) -> bool:
        fast, slow = self.time(first), self.time(second)
        # The errors of the two medians are independent, so they add in quadrature.
        noise = math.hypot(
            interval(self.rows[first])[1] - fast, slow - interval(self.rows[second])[0]
        )
        return slow - fast > max(noise, fast * RUN_TO_RUN)


@dataclass(frozen=True, eq=False)
class Section:
    """The races of one scenario in one run."""

    title: str
    cases: list[CaseResults]
    keys: list[str]  # the facets that tell the races apart
    common: Setting  # those that they share

    def entries(self) -> Iterator[tuple[CaseResults, str, Row]]:
        return ((case, name, row) for case in self.cases for name, row in case.rows.items())

    @cached_property
    def timed(self) -> list[tuple[CaseResults, str, Row]]:
        return [entry for entry in self.entries() if is_timed(entry[2])]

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
    def axes(self) -> list[str]:
        """The numeric keys, the one with the most values first."""
        keys = [key for key in self.keys if key != _REPEAT]
        values = {key: {case.facets.get(key) for case in self.cases} for key in keys}
        numeric = [key for key in values if all(type(v) in (int, float) for v in values[key])]
        return sorted(numeric, key=lambda key: -len(values[key]))

    def along(self, key: str) -> dict[Setting, list[CaseResults]]:
        """The races that differ in `key` alone, by what they share."""
        others = [other for other in self.keys if other != key]
        return grouped(self.cases, lambda case: case.setting(others))

    def name(self, case: CaseResults) -> str:
        return fmt.settings(case.setting(self.keys))

    def has(self, column: str) -> bool:
        return any(row[column] for _, _, row in self.timed)


def sections(rows: Sequence[Row]) -> list[Section]:
    several_runs = len({row["run_id"] for row in rows}) > 1
    result = []
    served = filter(is_served, rows)
    for (run, scenario), group in grouped(served, lambda r: (r["run_id"], r["scenario"])).items():
        cases = _cases(group)
        keys, common = distinguishing_keys([case.facets for case in cases])
        title = f"{scenario} ({run})" if several_runs else scenario
        result.append(Section(title, _in_order(cases, keys), keys, common))
    return result


def distinguishing_keys(shapes: Sequence[Facets]) -> tuple[list[str], Setting]:
    """The facets that name each of `shapes`, and the values that all of them share."""
    seen = {key: {shape.get(key) for shape in shapes} for key in _merged_keys(shapes)}
    vectors = [key for key in seen if any(isinstance(item, tuple) for item in seen[key])]
    keys = [key for key in seen if len(seen[key]) > 1]
    for key in ("heads", *vectors, "nnodes"):  # as a rule, these follow from the others
        fewer = [other for other in keys if other != key]
        if key in keys and _distinct(shapes, fewer) == _distinct(shapes, keys):
            keys = fewer
    common = tuple(
        (key, shapes[0].get(key))
        for key in seen
        if len(seen[key]) == 1
        and key not in vectors
        and not (key in ("tp", "nnodes", "world_size") and seen[key] == {1})
    )
    return keys, common


def backend_names(rows: Sequence[Row]) -> list[str]:
    """Each row's backend, with its options where one name ran with several."""
    variants = Counter(name for name, _ in {(r["backend"], r["backend_options"]) for r in rows})
    names = []
    for row in rows:
        options = mapping(row["backend_options"]) if variants[row["backend"]] > 1 else {}
        suffix = ",".join(f"{key}={content}" for key, content in options.items())
        names.append(f"{row['backend']}({suffix})" if suffix else row["backend"])
    return names


def _cases(rows: Sequence[Row]) -> list[CaseResults]:
    cases: dict[tuple[Any, int], CaseResults] = {}
    seen: Counter[tuple[Any, str]] = Counter()
    for name, row in zip(backend_names(rows), rows, strict=True):
        shape = row["shape_id"] or tuple(facets(row).items())
        seen[shape, name] += 1
        key = (shape, seen[shape, name])
        if key not in cases:
            cases[key] = CaseResults(facets(row), {})
        cases[key].rows[name] = row
    # A point that is there twice, or shapes whose difference a user has dropped, get a number.
    alike = grouped(cases.values(), lambda case: tuple(case.facets.items())).values()
    if len(alike) < len(cases):
        for twins in alike:
            for number, case in enumerate(twins, 1):
                case.facets[_REPEAT] = number
    return list(cases.values())


def _merged_keys(shapes: Sequence[Facets]) -> list[str]:
    layouts = sorted(dict.fromkeys(tuple(shape) for shape in shapes), key=len, reverse=True)
    return list(dict.fromkeys(key for layout in layouts for key in layout))


def _distinct(shapes: Sequence[Facets], keys: Sequence[str]) -> int:
    return len({tuple(shape.get(key) for key in keys) for shape in shapes})


def _in_order(cases: list[CaseResults], keys: Sequence[str]) -> list[CaseResults]:
    """Numbers ascending, and other values in the order in which they first came."""
    first: dict[tuple[str, Any], int] = {}

    def position(case: CaseResults) -> list[tuple[int, float]]:
        return [
            (0, item)
            if type(item) in (int, float)
            else (1, first.setdefault((key, item), len(first)))
            for key, item in case.setting(keys)
        ]

    return sorted(cases, key=position)
