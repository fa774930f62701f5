"""Charts with a line for each shape, and a mark on it for each backend."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sweeper.reporting.analysis.cases import CaseResults, Section
from sweeper.reporting.render.plots import canvas, measures
from sweeper.reporting.render.plots.canvas import GUIDE, INTERVAL, MOST_LINES, Plot, log_axis
from sweeper.reporting.render.plots.measures import ROOFLINE, TIME, Measure, backends_with
from sweeper.reporting.render.styles import Styles
from sweeper.reporting.rows import grouped

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LONG_LABEL = 48  # characters


def times(section: Section, styles: Styles) -> Iterator[Plot]:
    split = int(len(section.cases) > MOST_LINES and len(section.keys) > 1)  # by the first key
    for setting, cases in grouped(section.cases, lambda c: c.setting(section.keys[:split])).items():
        for page in canvas.pages(cases):
            for measure in (TIME, ROOFLINE):
                if shown := backends_with(section, page, measure, styles):
                    title = measure.title("shape", setting)
                    yield _dots(section, page, section.keys[split:], measure, title, shown)


def speedups(section: Section, baseline: str, styles: Styles) -> list[Plot]:
    """Of many shapes, it shows how they are spread."""
    measure = measures.speedup(baseline)
    if not (shown := backends_with(section, section.cases, measure, styles)):
        return []
    if len(section.cases) <= MOST_LINES:
        return [_dots(section, section.cases, section.keys, measure, measure.name, shown)]

    def draw(axes: Axes) -> None:
        for y, (name, style) in enumerate(shown.items()):
            ratios = section.speedups(name, baseline)
            dots = canvas.thinned(ratios.tolist())
            jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(dots))
            axes.plot(dots, y + jitter, ".", color=style.colour, alpha=0.3, markeredgewidth=0)
            axes.plot([np.exp(np.log(ratios).mean())] * 2, [y - 0.4, y + 0.4], color="black")
        axes.axvline(1, **GUIDE)
        log_axis(axes.xaxis, canvas.ratio_tick, "speedup (right is faster)")

    caption = "A dot is a shape, and the bar is the geometric mean."
    lines = [style.label for style in shown.values()]
    return [Plot(measure.name, caption, draw, lines=lines, baseline=baseline)]


def _dots(
    section: Section,
    cases: Sequence[CaseResults],
    keys: Sequence[str],
    measure: Measure,
    title: str,
    styles: Styles,
) -> Plot:
    def draw(axes: Axes) -> None:
        for index, (name, style) in enumerate(styles.items()):
            xs, low, high = measures.values(section, cases, name, measure)
            ys = np.arange(len(cases)) + 0.4 * ((index + 0.5) / len(styles) - 0.5)
            axes.hlines(ys, low, high, color=style.colour, linewidth=1.2)
            axes.plot(xs, ys, linestyle="", **style.marks)
        if measure.baseline:
            axes.axvline(1, **GUIDE)
            log_axis(axes.xaxis, canvas.ratio_tick, "speedup (right is faster)")
        elif measure == ROOFLINE:
            axes.axvline(100, **GUIDE)
            axes.set(xlim=(0, None), xlabel=measure.label)
        else:
            log_axis(axes.xaxis, canvas.time_tick, "median time (left is faster)")

    caption = f"Bars are {INTERVAL}." * (not measure.baseline)
    return Plot(title, caption, draw, [*styles.values()], _labels(cases, keys), measure.baseline)


def _labels(cases: Sequence[CaseResults], keys: Sequence[str]) -> list[str]:
    """Long ones lose their last keys, as far as they still differ."""
    labels = [case.label(keys) for case in cases]
    for count in reversed(range(1, len(keys))):
        shorter = [case.label(keys[:count]) for case in cases]
        if max(map(len, labels)) > _LONG_LABEL and len({*shorter}) == len(cases):
            labels = shorter
    return labels
