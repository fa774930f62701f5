"""A report's plots: as images for the page, or as PNG files."""

import base64
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis import omissions
from sweeper.reporting.analysis.cases import Section
from sweeper.reporting.analysis.history.series import History
from sweeper.reporting.render.plots import plots, speedup_plots
from sweeper.reporting.render.plots.canvas import Plot, render
from sweeper.reporting.render.plots.trend import trend
from sweeper.reporting.render.styles import Styles, palette

_MOST_ON_A_PAGE = 24  # but each part gets a few, up to twice as many in all
_MOST_IN_A_PART = 12
_MOST_HIDDEN = 48  # on a page: speedups over other baselines, until one of those is chosen
MOST_FILES = 200

Subject = Section | History  # of the part that has its title


class Image(NamedTuple):
    title: str
    caption: str
    uri: str | None  # None if it could not be drawn; the caption then says why
    baseline: str | None  # if it shows only while that one is chosen


class Gallery(NamedTuple):
    images: list[Image]
    left_out: int


def styles_of(subjects: Sequence[Subject]) -> Styles:
    shown = (one.condensed if isinstance(one, Section) else one for one in subjects)
    return palette({name: kind for one in shown for name, kind in one.kinds.items()})


def galleries(subjects: Sequence[Subject], styles: Styles) -> dict[str, Gallery]:
    """By the title of their part."""
    each = max(2, min(_MOST_IN_A_PART, _MOST_ON_A_PAGE // max(len(subjects), 1)))
    room, hidden_room, by_title = 2 * _MOST_ON_A_PAGE, _MOST_HIDDEN, {}
    for subject in subjects:
        wanted = _plots(subject, styles)
        shown = wanted[: min(each, room)]
        room, left_out = room - len(shown), len(wanted) - len(shown)
        others = _for_other_baselines(subject, styles) if shown else []
        if len(others) > hidden_room:  # its own speedups then stay, whichever baseline is chosen
            shown, others = [replace(plot, baseline=None) for plot in shown], []
        hidden_room -= len(others)
        place = next((index for index, plot in enumerate(shown) if plot.baseline), 0)
        shown[place:place] = others
        by_title[subject.title] = Gallery([*map(_image, shown)], left_out)
    return by_title


def save_plots(subjects: Sequence[Subject], folder: Path) -> tuple[int, int]:
    """Write PNG files into `folder`. Returns how many were written, and how many left out."""
    styles = styles_of(subjects)
    wanted = [(subject, plot) for subject in subjects for plot in _plots(subject, styles)]
    partial = {subject for subject in subjects if any(omissions.of_rows(subject.rows))}
    folder.mkdir(parents=True, exist_ok=True)
    for number, (subject, plot) in enumerate(wanted[:MOST_FILES], 1):
        name = re.sub(r"[^a-z0-9_]+", "-", f"{subject.title} {plot.title}".lower())[:100].strip("-")
        heading = f"{plot.title} ({subject.title}: {fmt.settings(subject.common)}). "
        heading += "Part of the model is left out: see the report. " * (subject in partial)
        heading += plot.caption
        (folder / f"{number:02}-{name}.png").write_bytes(render(plot, "png", heading))
    return len(wanted[:MOST_FILES]), len(wanted[MOST_FILES:])


def _plots(subject: Subject, styles: Styles) -> list[Plot]:
    if isinstance(subject, History):
        return trend(subject, styles)
    return [*plots(subject.condensed, styles)]


def _for_other_baselines(subject: Subject, styles: Styles) -> list[Plot]:
    if isinstance(subject, History):
        return []
    section = subject.condensed
    return [plot for name in section.baselines[1:] for plot in speedup_plots(section, styles, name)]


def _image(plot: Plot) -> Image:
    """A plot that fails costs only itself."""
    try:
        svg = base64.b64encode(render(plot, "svg")).decode()
    except Exception as error:
        return Image(plot.title, f"Could not be drawn: {error!r}", None, plot.baseline)
    return Image(plot.title, plot.caption, f"data:image/svg+xml;base64,{svg}", plot.baseline)
