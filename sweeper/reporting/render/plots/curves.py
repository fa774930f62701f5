"""Curves along a numeric parameter."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.cases import CaseResults, Section
from sweeper.reporting.analysis.facets import Setting
from sweeper.reporting.render.plots import canvas
from sweeper.reporting.render.plots.canvas import INTERVAL, Plot, log_axis
from sweeper.reporting.render.plots.measures import TIME, Measure, backends_with, values
from sweeper.reporting.render.styles import Styles

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEWEST = 3  # shapes of a curve


class Series(NamedTuple):
    """Cases that differ in `axis` alone, in its order."""

    axis: str
    setting: Setting
    cases: list[CaseResults]


def series(section: Section) -> list[Series]:
    """Along the axis of the most values, then along others for the cases that are still left.

    There are none unless they cover most of the cases.
    """
    chosen, covered = [], set[CaseResults]()
    for axis in section.axes:
        for setting, cases in section.along(axis).items():
            if len(cases) >= _FEWEST and 2 * len({*cases} - covered) > len(cases):
                chosen.append(Series(axis, setting, sorted(cases, key=lambda c: c.facets[axis])))
                covered.update(cases)
    return chosen if 2 * len(covered) > len(section.cases) else []


def along(
    section: Section, chosen: Sequence[Series], measures: Sequence[Measure], styles: Styles
) -> Iterator[Plot]:
    for one in chosen:
        for measure in measures:
            if shown := backends_with(section, one.cases, measure, styles):
                yield _curves(section, one, measure, shown)


def _curves(section: Section, one: Series, measure: Measure, styles: Styles) -> Plot:
    axis, setting, cases = one

    def draw(axes: Axes) -> None:
        from matplotlib.ticker import FixedLocator

        xs = [case.facets[axis] for case in cases]
        for name, style in styles.items():
            ys, low, high = values(section, cases, name, measure)
            dashes, every = "--" if style.hollow else "-", 1 + len(xs) // 40
            axes.plot(xs, ys, linestyle=dashes, markevery=every, **style.marks)
            axes.fill_between(xs, low, high, color=style.colour, alpha=0.2, lw=0)
        if xs[0] > 0 and median(xs) < 0.45 * (xs[0] + xs[-1]):  # the values grow by a factor
            log_axis(axes.xaxis, str, "")
        axes.xaxis.set_major_locator(FixedLocator(xs, nbins=6))
        axes.xaxis.set_major_formatter(lambda x, _: fmt.value(axis, type(xs[-1])(x)))
        axes.set(xlabel=fmt.title(axis), ylabel=measure.label)
        if measure.baseline:
            axes.axhline(1, **canvas.GUIDE)
            log_axis(axes.yaxis, canvas.ratio_tick, measure.label)
        elif measure == TIME:
            log_axis(axes.yaxis, canvas.time_tick, measure.label)
        else:
            axes.set_ylim(bottom=0)

    title, caption = measure.title(axis, setting), f"Bands are {INTERVAL}." * (not measure.baseline)
    return Plot(title, caption, draw, [*styles.values()], baseline=measure.baseline)
