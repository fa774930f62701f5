"""A report as one HTML file that needs no network."""

from collections.abc import Sequence

import jinja2

from sweeper.reporting import formatting as fmt
from sweeper.reporting.document import Document
from sweeper.reporting.render.gallery import Subject, galleries, styles_of


def render(document: Document, subjects: Sequence[Subject] = ()) -> str:
    """The page. The part of each of the `subjects` gets its plots."""
    styles = styles_of(subjects)
    plots = {"galleries": galleries(subjects, styles), "styles": styles}
    return _template("report.html.j2").render(plots, document=document, fmt=fmt)


def framed(page: str) -> str:
    """For a notebook, whose own page must not get the report's styles and ids."""
    return _template("frame.html.j2").render(page=page)


def _template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("sweeper.reporting.render")
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return pages.get_template(name)
