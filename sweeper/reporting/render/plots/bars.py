"""Bar charts: the backends of one shape, and the stages of a call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sweeper.reporting.analysis.cases import Entry, Section
from sweeper.reporting.render.plots.canvas import INTERVAL, Plot, pages, time_from_zero
from sweeper.reporting.render.styles import Style, Styles
from sweeper.reporting.rows import interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STAGE_COLOURS = ("#c3cad5", "#3b4556", "#8592a6", "#e2d5b5", "#8a7a55")  # none is a backend's


def backends(section: Section, styles: Styles) -> Plot:
    rows = {styles[name]: section.cases[0].rows[name] for name in section.kinds}

    def draw(axes: Axes) -> None:
        for y, (style, row) in enumerate(rows.items()):
            colour = style.colour
            axes.barh(y, row["median_us"], 0.62, color=colour, ec=colour, fill=not style.hollow)
            axes.hlines(y, *interval(row), color="black")
        time_from_zero(axes)

    lines = [style.label for style in rows]
    return Plot("Time by backend", f"Black lines are {INTERVAL}.", draw, lines=lines)


def stages(section: Section) -> list[Plot]:
    staged = [entry for entry in section.timed if entry.row["stages"]]
    return [_stages(page, section.keys) for page in pages(staged)]


def _stages(entries: Sequence[Entry], keys: Sequence[str]) -> Plot:
    rows = [entry.row for entry in entries]
    names = dict.fromkeys(stage for row in rows for stage in row["stages"])
    styles = [Style(name, _STAGE_COLOURS[i % len(_STAGE_COLOURS)]) for i, name in enumerate(names)]

    def draw(axes: Axes) -> None:
        ys, left = np.arange(len(rows)), np.zeros(len(rows))
        for style in styles:
            widths = np.array([row.get(f"{style.label}_us") or 0 for row in rows])
            axes.barh(ys, widths, 0.62, left, color=style.colour)
            left = left + widths
        axes.vlines([row["median_us"] for row in rows], ys - 0.42, ys + 0.42, color="black")
        time_from_zero(axes)

    lines = [f"{case.label(keys)}: {name}".removeprefix(": ") for case, name, _ in entries]
    caption = "Each stage is timed alone; the black line is the whole call."
    return Plot("Stages", caption, draw, styles, lines)
