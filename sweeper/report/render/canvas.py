"""Turns a plot into an image. matplotlib is imported only when one is drawn.

Margins are worked out from the labels' lengths, as matplotlib's own layout would double the time.
"""

from __future__ import annotations

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from sweeper.report import formatting as fmt
from sweeper.report.render.palette import Style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_INK, _GRID = "#39414d", "#e6e9ee"
_WIDTH, _CHARACTER, _TEXT_LINE = 5.6, 0.074, 0.2  # inches
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name with dollar signs is still a name
    "svg.fonttype": "none",
    "svg.hashsalt": "sweeper",
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans"],
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "axes.edgecolor": "#aab1bb",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": _GRID,
    "xtick.color": _INK,
    "ytick.color": _INK,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 5,
    "ytick.major.pad": 5,
    "lines.linewidth": 1.6,
    "lines.markersize": 5.5,
}


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    draw: Callable[[Axes], None]
    legend: Sequence[Style] = ()
    lines: Sequence[str] = ()  # of a chart that has one for each of these, at y = 0, 1, ...


def render(plot: Plot, kind: Literal["svg", "png"], heading: str = "") -> bytes:
    import matplotlib

    # A user's matplotlibrc may ask for LaTeX, or for white text.
    defaults = {k: v for k, v in dict.items(matplotlib.rcParamsDefault) if k != "backend"}
    with warnings.catch_warnings(action="ignore"), matplotlib.rc_context(defaults | _STYLE):
        image = io.BytesIO()
        metadata = {"Date": None} if kind == "svg" else None
        _figure(plot, heading).savefig(image, format=kind, dpi=200, metadata=metadata)
    return image.getvalue()


def marks(style: Style) -> dict[str, Any]:
    """The arguments of `Axes.plot` for a backend's points."""
    face = "none" if style.hollow else style.colour
    return {"color": style.colour, "marker": style.marker, "markerfacecolor": face}


def log_axis(
    axes: Axes, which: Literal["x", "y"], shown: Iterable[float], write: Callable[[float], str]
) -> None:
    """A logarithmic axis around `shown`, with a handful of ticks at round numbers."""
    from matplotlib.ticker import MaxNLocator

    ordered = sorted(shown)
    margin = max(ordered[-1] / ordered[0], 2) ** 0.06
    low, high = ordered[0] / margin, ordered[-1] * margin
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in ((1,), (1, 3), (1, 2, 5), (1, 1.5, 2, 3, 5, 7)):
        ticks = [s * 10.0**d for d in decades for s in steps if low <= s * 10.0**d <= high]
        if len(ticks) >= (3 if steps == (1, 2, 5) else 4):
            break
    else:  # so short a stretch is nearly linear
        even = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)
        ticks = [tick for tick in even if low <= tick <= high]
    ticked_axis(axes, which, (low, high), ticks, write)


def ticked_axis(
    axes: Axes,
    which: Literal["x", "y"],
    limits: tuple[float, float],
    ticks: Sequence[float],
    write: Callable[[float], str],
) -> None:
    """An axis with some of `ticks`, logarithmic unless it reaches down to 0."""
    shown = ticks[:: max(1, math.ceil(len(ticks) / 7))]
    scale = "log" if limits[0] > 0 else "linear"
    axes.set(**{f"{which}scale": scale, f"{which}lim": limits})
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_ticks([], minor=True)
    axis.set_ticks(shown, [write(tick) for tick in shown])


def _figure(plot: Plot, heading: str) -> Figure:
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    labels = [_label(style.label, 34) for style in plot.legend]
    names = [_label(line, 32) for line in plot.lines]
    titles = textwrap.wrap(fmt.plain(heading), 72, max_lines=4)
    across = _legend_columns(labels)
    above = 0.12 + _TEXT_LINE * len(titles)
    top = above + 0.08 + _TEXT_LINE * math.ceil(len(labels) / across)
    left = 0.2 + _CHARACTER * max(map(len, names)) if names else 0.85
    body = max(0.22 * len(names), min(0.55 * len(names), 2.6)) if names else 2.6
    height = top + body + 0.55

    figure = Figure(figsize=(_WIDTH, height))
    axes = figure.add_axes((left / _WIDTH, 0.55 / height, 1 - (left + 0.3) / _WIDTH, body / height))
    if names:
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(names) - 0.5, -0.5)
    plot.draw(axes)
    axes.set(xlabel=_label(axes.get_xlabel(), 60), ylabel=_label(axes.get_ylabel(), 36))
    figure.text(0.02, 1 - 0.1 / height, "\n".join(titles), va="top")
    if labels:
        legend = figure.legend(
            [Line2D([], [], linestyle="", **marks(style)) for style in plot.legend],
            ["-"] * len(labels),  # a label that starts with an underscore would be left out
            loc="upper center",
            bbox_to_anchor=(0.5, 1 - (above - 0.1) / height),
            ncols=across,
            frameon=False,
            borderaxespad=0,
            handlelength=1,
            handletextpad=0.4,
            columnspacing=1.2,
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)
    return figure


def _legend_columns(labels: Sequence[str]) -> int:
    if sum(0.36 + _CHARACTER * len(label) for label in labels) <= _WIDTH:
        return max(1, len(labels))
    return max(1, int(_WIDTH / (0.36 + _CHARACTER * max(map(len, labels)))))


def _label(text: str, width: int) -> str:
    return fmt.clip(fmt.plain(text), width)
