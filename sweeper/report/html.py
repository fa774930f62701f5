"""A report as one HTML file that needs no network."""

from pathlib import Path

import jinja2
import pandas as pd

from sweeper.report import summary
from sweeper.report.document import Document
from sweeper.report.races import sections
from sweeper.report.rows import complete


def write_report(rows: pd.DataFrame, path: Path) -> None:
    records = complete(rows)
    path.write_text(render(summary.document(records, sections(records))), encoding="utf-8")


def render(document: Document) -> str:
    templates = jinja2.Environment(loader=jinja2.PackageLoader("sweeper.report"), autoescape=True)
    return templates.get_template("report.html.j2").render(document=document)
