"""A plot's image, and each backend's style in it. matplotlib is imported only to draw."""

from __future__ import annotations

import io
import textwrap
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.cases import Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

_STYLE_SHEET = Path(__file__).with_name("templates") / "report.mplstyle"

# Okabe and Ito's colours less the yellow, then some of Paul Tol's: both suit colour-blind readers.
_COLOURS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#222222",
    "#882255",
    "#999933",
    "#332288",
    "#888888",
)
_MARKERS = "osD^vPX<>"


@dataclass(frozen=True)
class Style:
    label: str
    colour: str
    marker: str = "s"
    hollow: bool = False  # it cannot win

    @property
    def marks(self) -> dict[str, Any]:
        """The arguments of `Axes.plot` for its points."""
        face = "none" if self.hollow else self.colour
        return {"color": self.colour, "marker": self.marker, "markerfacecolor": face}


def palette(sections: Iterable[Section]) -> dict[str, Style]:
    kinds = {name: kind for section in sections for name, kind in section.condensed.kinds.items()}
    styles = {}
    for (name, kind), colour, marker in zip(kinds.items(), cycle(_COLOURS), cycle(_MARKERS)):
        hollow = kind in ("bound", "approximate")
        styles[name] = Style(f"{name} ({kind})" if hollow else name, colour, marker, hollow)
    return styles


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    draw: Callable[[Axes], None]
    legend: Sequence[Style] = ()
    lines: Sequence[str] = ()  # of a chart that has one for each of these, at y = 0, 1, ...


def render(plot: Plot, kind: Literal["svg", "png"], heading: str = "") -> bytes:
    from matplotlib import style
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import TightLayoutEngine
    from matplotlib.lines import Line2D

    # The style is reset first, as a user's matplotlibrc may ask for LaTeX, or for white text.
    with warnings.catch_warnings(action="ignore"), style.context(_STYLE_SHEET, after_reset=True):
        labels = [f" {_label(one.label)}" for one in plot.legend]  # a leading _ would hide one
        across = max(1, min(len(labels), 62 // (max(map(len, labels), default=0) + 3)))
        titles = textwrap.wrap(fmt.plain(heading), 72, max_lines=4)
        body = max(0.22 * len(plot.lines), min(0.55 * len(plot.lines), 2.6)) or 2.6  # inches
        above, below = 0.17 * len(titles), 0.2 * -(-len(labels) // across)
        figure = Figure(figsize=(5.6, height := above + body + 0.8 + below))
        axes = figure.add_subplot()
        if plot.lines:
            axes.set_yticks(range(len(plot.lines)), list(map(_label, plot.lines)))
            axes.set_ylim(len(plot.lines) - 0.5, -0.5)
        plot.draw(axes)
        axes.set(xlabel=_label(axes.get_xlabel()), ylabel=_label(axes.get_ylabel()))
        figure.text(0.02, 1 - 0.05 / height, "\n".join(titles), va="top")
        if labels:
            handles = [Line2D([], [], linestyle="", **one.marks) for one in plot.legend]
            figure.legend(handles, labels, loc="lower center", ncols=across, borderaxespad=0)
        # Run here, it measures the labels once. As the figure's own engine it would draw twice.
        TightLayoutEngine(pad=0.8, rect=(0, below / height, 1, 1 - above / height)).execute(figure)
        image = io.BytesIO()
        figure.savefig(image, format=kind, dpi=200, metadata={"Date": None})
    return image.getvalue()


def log_axis(axis: Axis, write: Callable[[float], str], label: str) -> None:
    """Call it after the data is drawn."""
    from matplotlib.ticker import AutoLocator, LogLocator, NullLocator

    axis.axes.set(**{f"{'x' if axis is axis.axes.xaxis else 'y'}scale": "log"})
    low, high = axis.get_data_interval()
    steps = (1, 1.5, 2, 3, 5, 7) if high < 8 * low else (1, 2, 5) if high < 200 * low else (1,)
    axis.set_major_locator(LogLocator(subs=steps) if high > 2 * low else AutoLocator())
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(lambda value, _: write(value))
    axis.set_label_text(label)


def _label(text: str) -> str:
    return fmt.clip(fmt.plain(text), 36)
