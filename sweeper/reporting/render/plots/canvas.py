"""A plot's image, and what all plots share. matplotlib is imported only to draw."""

from __future__ import annotations

import io
import random
import textwrap
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from sweeper.reporting import formatting as fmt
from sweeper.reporting.render.styles import Style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

T = TypeVar("T")

GUIDE: dict[str, Any] = {"color": "#6b7480", "linewidth": 1, "zorder": 1.5}
INTERVAL = "the median's 95% interval, or under 6 samples their range"
MOST_LINES = 32  # of a chart with a line for each shape

_LOG_TICKS = {8: (1, 1.5, 2, 3, 5, 7), 40: (1, 2, 5), 400: (1, 3)}  # by the highest over the lowest
_MOST_MARKS = 1500  # of one backend in a cloud of points
_STYLE_SHEET = Path(__file__).parents[1] / "templates" / "report.mplstyle"


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    draw: Callable[[Axes], None]
    legend: Sequence[Style] = ()
    lines: Sequence[str] = ()  # of a chart that has one for each of these, at y = 0, 1, ...
    baseline: str | None = None  # of a plot of speedups


def render(plot: Plot, kind: Literal["svg", "png"], heading: str = "") -> bytes:
    from matplotlib import style
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import TightLayoutEngine
    from matplotlib.lines import Line2D

    # The style is reset first, as a user's matplotlibrc may ask for LaTeX, or for white text.
    with warnings.catch_warnings(action="ignore"), style.context(_STYLE_SHEET, after_reset=True):
        labels = [f" {_label(one.label)}" for one in plot.legend]  # a leading _ would hide one
        lines = [_label(line) for line in plot.lines]
        across = max(1, min(len(labels), 62 // (max(map(len, labels), default=0) + 3)))
        titles = textwrap.wrap(fmt.plain(heading), 72, max_lines=4)
        body = max(0.22 * len(lines), min(0.55 * len(lines), 2.6)) or 2.6  # inches
        above, below = 0.17 * len(titles), 0.2 * -(-len(labels) // across)
        width = max(5.6, 3.6 + 0.07 * max(map(len, lines), default=0))
        figure = Figure(figsize=(width, height := above + body + 0.8 + below))
        axes = figure.add_subplot()
        if lines:
            axes.set_yticks(range(len(lines)), lines)
            axes.set_ylim(len(lines) - 0.5, -0.5)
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
    steps = next((steps for most, steps in _LOG_TICKS.items() if high < most * low), (1,))
    axis.set_major_locator(LogLocator(subs=steps) if high > 2 * low else AutoLocator())
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(lambda value, _: write(value))
    axis.set_label_text(label)


def time_from_zero(axes: Axes) -> None:
    axes.xaxis.set_major_formatter(lambda x, _: time_tick(x) if x else "0")
    axes.locator_params("x", nbins=5)
    axes.grid(False, axis="y")
    axes.set_xlabel("median time")


def time_tick(microseconds: float) -> str:
    return fmt.duration(microseconds, "{:g}".format).replace("us", "µs")


def ratio_tick(ratio: float) -> str:
    return f"{ratio:g}x"


def pages(items: Sequence[T]) -> list[Sequence[T]]:
    return [items[start : start + MOST_LINES] for start in range(0, len(items), MOST_LINES)]


def thinned(items: Sequence[T], most: int = _MOST_MARKS) -> Sequence[T]:
    """Picked at random: every nth could always be the same setting."""
    return random.Random(0).sample(items, most) if len(items) > most else items


def _label(text: str) -> str:
    return fmt.clip(fmt.plain(text), 56)
