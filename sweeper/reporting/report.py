"""A finished report or comparison, in each format for people. Both classes are public."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from sweeper.errors import ConfigError
from sweeper.reporting.analysis import comparison
from sweeper.reporting.analysis.gate import Gate
from sweeper.reporting.document import Document
from sweeper.reporting.render import html, markdown, terminal
from sweeper.reporting.render.gallery import Subject
from sweeper.targets import user_path

if TYPE_CHECKING:
    import pandas

LINES, HTML_LINES = 200, 5_000  # of each table, unless told otherwise
ENDINGS = {".md": "markdown", ".html": "html", ".htm": "html", ".txt": "table"}


class Report:
    """`limit` is the most lines of each table, and 0 means all."""

    def __init__(self, document: Document, subjects: Sequence[Subject] = ()) -> None:
        self._document, self._subjects = document, subjects

    def text(self, limit: int = LINES, colour: bool = False) -> str:
        console = Console(file=(text := io.StringIO()), force_terminal=colour, force_jupyter=False)
        terminal.print_document(self._document.head(limit), console)
        return text.getvalue()

    def markdown(self, limit: int = LINES) -> str:
        return markdown.render(self._document.head(limit))

    def html(self, limit: int = HTML_LINES) -> str:
        return html.render(self._document.head(limit), self._subjects)

    def save(self, path: str | os.PathLike[str]) -> None:
        """In the format that its ending names."""
        file = user_path(path)
        formats = {"markdown": self.markdown, "html": self.html, "table": self.text}
        if (name := ENDINGS.get(file.suffix.lower())) is None:
            raise ConfigError(f"{path}: a report's name must end in {', '.join(ENDINGS)}")
        save(formats[name](), file)

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return html.framed(self.html(LINES))


class Comparison(Report):
    def __init__(self, gate: Gate) -> None:
        super().__init__(comparison.document(gate))
        self._gate = gate

    @property
    def passed(self) -> bool:
        """Whether `sweeper compare` would exit with 0."""
        return self._gate.passed

    @property
    def points(self) -> pandas.DataFrame:
        """A row for each point, with its verdict: the columns of `compare --format csv`."""
        import pandas

        return pandas.DataFrame(comparison.records(self._gate.changes))


def save(text: str, path: Path) -> None:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(errors="replace"))


@contextmanager
def writing(where: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"cannot write {where}: {error.strerror}") from error
