"""A heat map of the links between ranks."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.links import Fabric
from sweeper.reporting.render.plots.canvas import Plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LABELLED = 8  # ranks
_SLOW = "#d55e00"


def heat_map(fabric: Fabric) -> Plot:
    name, unit = fabric.measure
    figures = np.full((fabric.ranks, fabric.ranks), np.nan)
    for link in fabric.links:
        figures[link.ends] = figures[link.ends[::-1]] = fabric.figure(link.us)

    def draw(axes: Axes) -> None:
        from matplotlib.patches import Rectangle

        colours = "cividis" if fabric.is_bandwidth else "cividis_r"
        # From zero, or links that differ by their noise would look far apart.
        image = axes.imshow(figures, colours, vmin=0, aspect="auto", interpolation="none")
        axes.figure.colorbar(image, ax=axes, label=unit)
        axes.grid(False)
        axes.locator_params(integer=True, nbins=_MOST_LABELLED)
        axes.set(xlabel="rank", ylabel="rank")
        for link in fabric.links:
            for x, y in link.ends, link.ends[::-1]:
                if link in fabric.slow:
                    axes.add_patch(
                        Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, ec=_SLOW, lw=1.5)
                    )
                if fabric.ranks <= _MOST_LABELLED:
                    is_dark = (figures[x, y] < np.nanmax(figures) / 2) == fabric.is_bandwidth
                    ink = "white" if is_dark else "black"
                    axes.text(x, y, fmt.figure(figures[x, y]), c=ink, ha="center", va="center")

    caption = "Darker is slower." + " Slow links have a frame." * bool(fabric.slow)
    return Plot(f"{name} of each link: {fabric.title}", caption, draw)
