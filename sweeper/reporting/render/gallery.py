"""A report's plots: as images for the page, or as PNG files."""

import base64
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis import omissions
from sweeper.reporting.analysis.cases import Section
from sweeper.reporting.render.canvas import palette, render
from sweeper.reporting.render.plots import plots

_MOST_ON_A_PAGE = 24  # but each section gets a few, up to twice as many in all
_MOST_IN_A_SECTION = 12
MOST_FILES = 200


class Image(NamedTuple):
    title: str
    caption: str
    uri: str | None  # None if it could not be drawn; the caption then says why


def galleries(sections: Sequence[Section]) -> Iterator[tuple[list[Image], int]]:
    """Each section's images, and how many are left out. A plot that fails costs only itself."""
    styles = palette(sections)
    each = max(2, min(_MOST_IN_A_SECTION, _MOST_ON_A_PAGE // max(len(sections), 1)))
    room = 2 * _MOST_ON_A_PAGE
    for section in sections:
        wanted = plots(section.condensed, styles)
        images = []
        for plot in wanted[: min(each, room)]:
            try:
                svg = base64.b64encode(render(plot, "svg")).decode()
                images.append(Image(plot.title, plot.caption, f"data:image/svg+xml;base64,{svg}"))
            except Exception as error:
                images.append(Image(plot.title, f"Could not be drawn: {error!r}", None))
        room -= len(images)
        yield images, len(wanted) - len(images)


def save_plots(sections: Sequence[Section], folder: Path) -> tuple[int, int]:
    """Write PNG files into `folder`. Returns how many were written, and how many left out."""
    styles = palette(sections)
    wanted = [(section, plot) for section in sections for plot in plots(section.condensed, styles)]
    partial = {section for section in sections if any(omissions.of_section(section))}
    folder.mkdir(parents=True, exist_ok=True)
    for number, (section, plot) in enumerate(wanted[:MOST_FILES], 1):
        name = re.sub(r"[^a-z0-9_]+", "-", f"{section.title} {plot.title}".lower())[:100].strip("-")
        heading = f"{plot.title} ({section.title}: {fmt.settings(section.common)}). "
        heading += "Part of the model is left out: see the report. " * (section in partial)
        heading += plot.caption
        (folder / f"{number:02}-{name}.png").write_bytes(render(plot, "png", heading))
    return len(wanted[:MOST_FILES]), len(wanted[MOST_FILES:])
