"""The plots of a section. Which ones it gets follows from its columns, never from its name."""

from collections.abc import Iterator

from sweeper.reporting.analysis.cases import Section
from sweeper.reporting.analysis.links import fabrics
from sweeper.reporting.render.plots import bars, by_shape, curves
from sweeper.reporting.render.plots.canvas import Plot
from sweeper.reporting.render.plots.errors import error_plots
from sweeper.reporting.render.plots.heat_map import heat_map
from sweeper.reporting.render.plots.measures import TIME, rate, speedup
from sweeper.reporting.render.plots.ranks import rank_plots
from sweeper.reporting.render.plots.roofline import rooflines
from sweeper.reporting.render.styles import Styles

_FEW_SERIES = 3


def plots(section: Section, styles: Styles) -> Iterator[Plot]:
    """The most useful come first. Nothing is drawn yet."""
    if linked := fabrics(section):  # its whole call is only the sum of the rounds
        yield from map(heat_map, reversed(linked))
    elif section.timed:
        stages = bars.stages(section)
        yield from (*stages[:1], *_of_times(section, styles), *stages[1:])
    yield from error_plots(section)


def speedup_plots(section: Section, styles: Styles, baseline: str | None) -> list[Plot]:
    if baseline is None or len(section.cases) == 1 or fabrics(section):
        return []
    if 0 < len(series := curves.series(section)) <= _FEW_SERIES:
        return [*curves.along(section, series, [speedup(baseline)], styles)]
    return by_shape.speedups(section, baseline, styles)


def _of_times(section: Section, styles: Styles) -> list[Plot]:
    whole = [*rooflines(section, styles), *rank_plots(section, styles)]
    if len(section.cases) == 1:
        return [bars.backends(section, styles), *whole]
    speedups = speedup_plots(section, styles, section.baseline)
    if not (series := curves.series(section)):
        return [*speedups, *by_shape.times(section, styles), *whole]
    along = [*curves.along(section, series, [TIME, *rate(section)], styles)]
    return along + speedups + whole if len(series) <= _FEW_SERIES else speedups + whole + along
