"""The times of each point from run to run, with its step changes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from sweeper.reporting.analysis.history.series import History
from sweeper.reporting.render.plots.canvas import GUIDE, Plot, log_axis, ratio_tick, thinned
from sweeper.reporting.render.styles import Styles

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LINES = 200  # of points with a step change, and as many without
_MOST_TICKS = 12


def trend(history: History, styles: Styles) -> list[Plot]:
    points = [point for point in history.points if len(point.times) > 1]
    stepping = thinned([point for point in points if point.steps], _MOST_LINES)
    steady = thinned([point for point in points if not point.steps], _MOST_LINES)
    titles = [run.title for run in history.runs]

    def draw(axes: Axes) -> None:
        axes.axhline(1, **GUIDE)
        for point in (*steady, *stepping):
            style, first = styles[point.backend], next(iter(point.times.values()))
            ratios = np.array([point.times.get(run, np.nan) for run in range(len(titles))]) / first
            width, alpha = (1.4, 0.9) if point.steps else (1, 0.4)
            axes.plot(ratios, ".-", color=style.colour, linewidth=width, alpha=alpha, markersize=3)
            starts = [step.run for step in point.steps]
            axes.plot(starts, ratios[starts], linestyle="", markersize=7, **style.marks)
        for run in {step.run for point in stepping for step in point.steps}:
            axes.axvline(run, linestyle="--", **GUIDE)
        axes.update_datalim([(0, 0.9), (0, 1.1)])
        log_axis(axes.yaxis, ratio_tick, "time over the first run's")
        ticks = range(0, len(titles), -(-len(titles) // _MOST_TICKS))
        axes.set_xticks(ticks, [titles[run] for run in ticks], rotation=30, ha="right")

    caption = "A line is one backend on one shape, and up is slower."
    caption += " A dashed line and a mark show where a step change began." * bool(stepping)
    legend = [styles[name] for name in dict.fromkeys(point.backend for point in points)]
    return [Plot("Trend", caption, draw, legend)] if points else []
