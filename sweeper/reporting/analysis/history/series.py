"""Several runs in the order of their starts, and each point's rows in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from statistics import median
from typing import Any

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis import facets
from sweeper.reporting.analysis.cases import CaseResults, Entry, Section, in_order, sections
from sweeper.reporting.analysis.facets import Setting
from sweeper.reporting.analysis.history.step_changes import StepChange, scatter, step_changes
from sweeper.reporting.records import Row
from sweeper.reporting.rows import grouped, interval, is_comparable
from sweeper.results.later_columns import overlapped

_LONGEST_TITLE = 14


@dataclass(frozen=True)
class Run:
    name: str
    title: str  # short enough for a column
    started: datetime | None
    rows: list[Row]


@dataclass(eq=False)
class Point:
    shape: CaseResults  # it has the facets, and no rows
    backend: str
    entries: dict[int, Entry] = field(default_factory=dict)  # by the place of the run
    steps: list[StepChange] = field(default_factory=list)

    @cached_property
    def times(self) -> dict[int, float]:
        entries = self.entries.items()
        return {run: row["median_us"] for run, (*_, row) in entries if is_comparable(row)}

    @cached_property
    def like_for_like(self) -> list[dict[int, float]]:
        """Its times on each kind of device, and by each clock."""
        rows = {run: self.entries[run].row for run in self.times}
        alike = grouped(rows, lambda run: (rows[run]["device_name"], overlapped(rows[run])))
        return [{run: self.times[run] for run in runs} for runs in alike.values()]

    def ratio(self, first: int, last: int) -> float | None:
        """Of its time in the one run to that in the other, unless their clocks differ."""
        if first not in self.times or last not in self.times:
            return None
        clocks = {overlapped(self.entries[run].row) for run in (first, last)}
        return None if clocks == {True, False} else self.times[last] / self.times[first]


@dataclass(frozen=True, eq=False)
class History:
    """The points of one scenario."""

    title: str
    runs: list[Run]  # those that have it
    points: list[Point]
    keys: list[str]
    common: Setting

    @cached_property
    def rows(self) -> list[Row]:
        return [entry.row for point in self.points for entry in point.entries.values()]

    @cached_property
    def kinds(self) -> dict[str, str]:
        timed = (point for point in self.points if point.times)
        return {p.backend: next(iter(p.entries.values())).row["kind"] or "" for p in timed}


def runs_of(rows: Sequence[Row]) -> list[Run]:
    by_name = grouped(rows, lambda row: str(row["run_id"]))
    starts: dict[str, Any] = {
        name: min(filter(None, (row["started_at"] for row in own)), default=None)
        for name, own in by_name.items()
    }
    names = list(by_name)
    if None not in starts.values():
        names.sort(key=lambda name: starts[name])
    titles = [name.rpartition("/")[2].removesuffix(".parquet") for name in names]
    if len({*titles}) < len(names) or max(map(len, titles), default=0) > _LONGEST_TITLE:
        titles = [f"run {number}" for number in range(1, len(names) + 1)]
    return [Run(n, title, starts[n], by_name[n]) for n, title in zip(names, titles, strict=True)]


def histories(runs: Sequence[Run]) -> list[History]:
    of_runs = ((run, section) for run in runs for section in sections(run.rows))
    by_scenario = grouped(of_runs, lambda pair: pair[1].title)
    return [_history(title, pairs) for title, pairs in by_scenario.items()]


def _history(title: str, of_runs: Sequence[tuple[Run, Section]]) -> History:
    shapes: dict[Any, CaseResults] = {}
    points: dict[Any, Point] = {}
    for place, (_, section) in enumerate(of_runs):
        for case in section.cases:
            own = {key: value for key, value in case.facets.items() if key != fmt.CLOCK}
            name = (next(iter(case.rows.values()))["shape_id"], own.get(facets.REPEAT) or 1)
            shape = shapes.setdefault(name if name[0] else repr(own), CaseResults(own, {}))
            for backend, row in case.rows.items():
                key = (shape, row["backend"], row["backend_options"])
                point = points.setdefault(key, Point(shape, backend))
                point.entries[place] = Entry(case, backend, row)

    keys, common = facets.distinguishing_keys([shape.facets for shape in shapes.values()])
    by_shape = grouped(points.values(), lambda point: point.shape)
    ordered = [point for shape in in_order([*by_shape], keys) for point in by_shape[shape]]
    rows = [next(iter(point.entries.values())).row for point in ordered]
    for point, backend in zip(ordered, facets.backend_names(rows), strict=True):
        point.backend = backend
    _find_steps(ordered)
    return History(title, [run for run, _ in of_runs], ordered, keys, common)


def _find_steps(points: Sequence[Point]) -> None:
    """Few runs can make one point look steady by chance, so the others' scatter counts too."""
    series = [(point, times) for point in points for times in point.like_for_like if len(times) > 1]
    scatters = [scatter([*times.values()]) for _, times in series]
    usual = median(scatters) if scatters else 0.0
    for (point, times), own in zip(series, scatters, strict=True):
        ends = (interval(point.entries[run].row) for run in times)
        within_a_run = median(math.log(high / low) / 4 for low, high in ends)
        point.steps += step_changes(times, max(own, usual, within_a_run))
