"""What a plot shows of each point: its time, a rate or a speedup."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.cases import CaseResults, Section
from sweeper.reporting.analysis.facets import Setting
from sweeper.reporting.analysis.tables import throughput
from sweeper.reporting.render.styles import Style, Styles
from sweeper.reporting.rows import interval, is_timed


class Measure(NamedTuple):
    name: str
    column: str
    label: str  # of its axis
    baseline: str | None = None  # of a speedup

    def title(self, axis: str, setting: Setting) -> str:
        return f"{self.name} by {fmt.title(axis)}: {fmt.settings(setting)}".removesuffix(": ")


TIME = Measure("Time", "median_us", "median time")
ROOFLINE = Measure("Share of the roofline", "roofline_pct", "% of the roofline")


def speedup(baseline: str) -> Measure:
    return Measure(f"Speedup over {baseline}", "speedup", "speedup", baseline)


def rate(section: Section) -> list[Measure]:
    if section.has("busbw_gb_s"):
        return [Measure("busbw", "busbw_gb_s", "busbw, GB/s")]
    return [Measure("Throughput", *column)] if (column := throughput(section)) else []


def backends_with(
    section: Section, cases: Sequence[CaseResults], measure: Measure, styles: Styles
) -> dict[str, Style]:
    """Those that have a value in any of `cases`. The baseline has no speedup to show."""
    names = (name for name in section.kinds if name != measure.baseline)
    return {n: styles[n] for n in names if any(_value(section, c, n, measure) > 0 for c in cases)}


def values(section: Section, cases: Sequence[CaseResults], name: str, measure: Measure) -> Any:
    """[3, case]: a backend's values, then the ends of their intervals. NaN where it has none."""

    def with_interval(case: CaseResults) -> tuple[float, ...]:
        if not (value := _value(section, case, name, measure)) > 0:
            return np.nan, np.nan, np.nan
        power = {"median_us": 1, "speedup": 0}.get(measure.column, -1)  # a rate falls with time
        return value, *(value * (t / case.time(name)) ** power for t in interval(case.rows[name]))

    return np.array([*map(with_interval, cases)]).T


def _value(section: Section, case: CaseResults, name: str, measure: Measure) -> float:
    if name not in case.rows or not is_timed(row := case.rows[name]):
        return np.nan
    if measure.baseline:
        return section.speedup(case, name, measure.baseline) or np.nan
    return float(row[measure.column] or np.nan)
