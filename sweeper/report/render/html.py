"""A report as one HTML file that needs no network."""

from collections.abc import Sequence
from pathlib import Path

import jinja2
import pandas as pd

from sweeper.report import formatting as fmt
from sweeper.report.analysis import summary
from sweeper.report.analysis.cases import Section, sections
from sweeper.report.analysis.rows import complete
from sweeper.report.document import Document
from sweeper.report.render.gallery import galleries
from sweeper.report.render.palette import palette

LINES = 5_000  # of a table, unless told otherwise


def write_report(rows: pd.DataFrame, path: Path) -> None:
    records = complete(rows)
    shown = sections(records)
    path.write_text(render(summary.document(records, shown).head(LINES), shown), encoding="utf-8")


def render(document: Document, plotted: Sequence[Section] = ()) -> str:
    """The page. The document's first parts get the plots of the `plotted` sections."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("sweeper.report.render"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("report.html.j2").render(
        document=document, galleries=galleries(plotted), styles=palette(plotted), fmt=fmt
    )
