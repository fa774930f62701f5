"""Errors over their tolerances, for points that were only checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sweeper.reporting.analysis.cases import Entry, Section
from sweeper.reporting.render.plots.canvas import GUIDE, Plot, log_axis, pages, ratio_tick, thinned
from sweeper.reporting.render.styles import Style
from sweeper.reporting.rows import grouped, share_of_tolerance

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PASSED, _WRONG = Style("passed", "#3b4556", "o"), Style("wrong", "#b3261e", "X")
_RANGE = (1e-3, 1e3)  # times the tolerance


def error_plots(section: Section) -> list[Plot]:
    measured = [entry for entry in section.checked if share_of_tolerance(entry.row) is not None]
    by_backend = grouped(measured, lambda entry: entry.backend)
    return [_error_plot(dict(page)) for page in pages(list(by_backend.items()))]


def _error_plot(by_backend: Mapping[str, Sequence[Entry]]) -> Plot:
    marks = [
        (_PASSED if row["status"] == "ok" else _WRONG, share_of_tolerance(row), y)
        for y, entries in enumerate(by_backend.values())
        for _, _, row in entries
    ]
    by_style = grouped(marks, lambda mark: mark[0])

    def draw(axes: Axes) -> None:
        for style, group in by_style.items():
            _, shares, ys = zip(*thinned(group), strict=True)
            axes.plot(np.clip(shares, *_RANGE), ys, linestyle="", alpha=0.6, **style.marks)
        axes.axvline(1, **GUIDE)
        log_axis(axes.xaxis, ratio_tick, "error over the tolerance")

    low, high = map(ratio_tick, _RANGE)
    caption = f"A mark is a shape. Errors beyond {low} and {high} are drawn there."
    return Plot("Error by backend", caption, draw, [*by_style], [*by_backend])
