"""A report as one HTML file that needs no network."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis import summary
from sweeper.reporting.analysis.cases import Section, sections
from sweeper.reporting.document import Document
from sweeper.reporting.render.canvas import palette
from sweeper.reporting.render.gallery import galleries
from sweeper.results.schema import Row

LINES = 5_000  # of a table, unless told otherwise


def write_report(rows: Sequence[Row], path: Path) -> None:
    shown = sections(rows)
    path.write_text(render(summary.document(rows, shown).head(LINES), shown), encoding="utf-8")


def render(document: Document, plotted: Sequence[Section] = ()) -> str:
    """The page. The part of each of the `plotted` sections gets its plots."""
    loader = jinja2.PackageLoader("sweeper.reporting.render")
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    images = dict(zip((section.title for section in plotted), galleries(plotted), strict=True))
    plots = {"galleries": images, "styles": palette(plotted)}
    return pages.get_template("report.html.j2").render(plots, document=document, fmt=fmt)
