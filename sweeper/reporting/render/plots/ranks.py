"""Each rank's time, where one is slower than the others."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from sweeper.reporting.analysis.cases import Section
from sweeper.reporting.render.plots.canvas import GUIDE, Plot
from sweeper.reporting.render.styles import Style, Styles
from sweeper.reporting.rows import grouped

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_UNEVEN = 1.05  # the slowest rank's time over the quickest's, each its median over the shapes


def rank_plots(section: Section, styles: Styles) -> Iterator[Plot]:
    usable = [e for e in section.timed if (t := e.row["median_us_by_rank"]) and t[1:] and all(t)]
    for count, entries in grouped(usable, lambda e: len(e.row["median_us_by_rank"])).items():
        ratios = {}
        for name, own in grouped(entries, lambda entry: entry.backend).items():
            times = np.array([entry.row["median_us_by_rank"] for entry in own])  # [row, rank]
            ratios[styles[name]] = times / times.mean(1, keepdims=True)
        usual = (np.median(of_backend, 0) for of_backend in ratios.values())
        if any(by_rank.max() > _UNEVEN * by_rank.min() for by_rank in usual):
            yield _rank_plot(count, ratios)


def _rank_plot(count: int, by_style: Mapping[Style, Any]) -> Plot:
    def draw(axes: Axes) -> None:
        axes.axhline(1, **GUIDE)
        for index, (style, ratios) in enumerate(by_style.items()):
            xs = np.arange(count) + 0.5 * ((index + 0.5) / len(by_style) - 0.5)
            axes.vlines(xs, ratios.min(0), ratios.max(0), color=style.colour, alpha=0.45)
            axes.plot(xs, np.median(ratios, 0), linestyle="", **style.marks)
        axes.update_datalim([(0, 0.9), (0, 1.1)])
        axes.locator_params("x", integer=True)
        axes.yaxis.set_major_formatter("{x:g}x")
        axes.set(xlim=(-0.5, count - 0.5), xlabel="rank", ylabel="time over the ranks' mean")

    caption = "A mark is the median over the shapes, and its line their range."
    return Plot(f"Time by rank: {count} ranks", caption, draw, [*by_style])
