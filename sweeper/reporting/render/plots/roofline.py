"""The roofline, for shapes that lie all along it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from statistics import median
from typing import TYPE_CHECKING

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.cases import Entry, Section
from sweeper.reporting.render.plots.canvas import GUIDE, Plot, log_axis, thinned
from sweeper.reporting.render.styles import Styles
from sweeper.reporting.rows import grouped, is_comparable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NEEDED = ("flops", "bytes", "tflops", "ceiling_gb_s", "ceiling_tflops")
_FEWEST_DOUBLINGS = 6  # of FLOPs a byte that have a point: with fewer, it shows only clumps


def rooflines(section: Section, styles: Styles) -> Iterator[Plot]:
    entries = [e for e in section.timed if is_comparable(e.row) and all(map(e.row.get, _NEEDED))]
    for dtype, group in grouped(entries, lambda entry: entry.row["dtype"]).items():
        doublings = {round(math.log2(row["flops"] / row["bytes"])) for *_, row in group}
        if len(doublings) >= _FEWEST_DOUBLINGS:
            yield _roofline(group, "Roofline" + f": {dtype}" * ("dtype" in section.keys), styles)


def _roofline(entries: Sequence[Entry], title: str, styles: Styles) -> Plot:
    copy = median(entry.row["ceiling_gb_s"] for entry in entries)
    matmul = median(entry.row["ceiling_tflops"] for entry in entries)
    by_backend = grouped(entries, lambda entry: entry.backend)

    def draw(axes: Axes) -> None:
        for name, group in by_backend.items():
            points = [(row["flops"] / row["bytes"], row["tflops"]) for *_, row in thinned(group)]
            axes.plot(*zip(*points, strict=True), linestyle="", alpha=0.85, **styles[name].marks)
        ridge, (low, high) = matmul / copy * 1e3, axes.xaxis.get_data_interval()
        xs = [min(low, ridge) / 2, ridge, max(high, ridge) * 2]
        axes.plot(xs, [xs[0] * copy / 1e3, matmul, matmul], **GUIDE)
        log_axis(axes.xaxis, "{:,g}".format, "FLOPs a byte")
        log_axis(axes.yaxis, "{:,g}".format, "TFLOP/s")

    roof = f"{fmt.figure(copy)} GB/s in a copy, {fmt.figure(matmul)} TFLOP/s in a matmul"
    caption = f"The roof is what the device reached here: {roof}."
    return Plot(title, caption, draw, [styles[name] for name in by_backend])
