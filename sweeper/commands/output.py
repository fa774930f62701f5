"""What `report` and `compare` share: their options, and the way out for their result."""

import argparse
import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console

from sweeper.errors import ConfigError
from sweeper.report.analysis.cases import Section
from sweeper.report.document import Document
from sweeper.report.render import html, markdown, terminal

FORMATS = ("table", "markdown", "csv", "json", "html")

_LINES = 200  # of a table in the terminal or in Markdown, unless told otherwise
_ENDINGS = {".md": "markdown", ".csv": "csv", ".json": "json", ".html": "html", ".htm": "html"}


def parse(
    parser: argparse.ArgumentParser, argv: Sequence[str], formats: Sequence[str]
) -> argparse.Namespace:
    """Add the shared options to `parser`, and read `argv`."""
    add = parser.add_argument
    add(
        "--format",
        type=str.lower,
        choices=formats,
        help="by default table, or what --output ends in",
    )
    add("--output", type=Path, metavar="FILE", help="write there, and not to standard output")
    add(
        "--where",
        action="append",
        default=[],
        metavar="COLUMN=VALUE",
        help="keep only these rows; may be repeated, and a,b means either",
    )
    add(
        "--limit",
        type=int,
        metavar="N",
        help=f"lines of each table ({_LINES}; in HTML {html.LINES}); 0 for all",
    )
    add(
        "--collective",
        metavar="NAME",
        help="the collective of an nccl-tests log that does not name it",
    )
    options = parser.parse_intermixed_args(argv)
    if options.limit is not None and options.limit < 0:
        raise ConfigError("--limit must be 0 or more")
    ending = options.output.suffix.lower() if options.output else ""
    if ending == ".parquet":
        raise ConfigError(
            f"--output {options.output}: a report is not Parquet, and would replace results"
        )
    options.format = options.format or _ENDINGS.get(ending, "table")
    return options


def show(document: Document, options: argparse.Namespace, plotted: Sequence[Section] = ()) -> None:
    default = html.LINES if options.format == "html" else _LINES
    document = document.head(default if options.limit is None else options.limit or None)
    if options.format == "html":
        write(html.render(document, plotted), options)
    elif options.format == "markdown":
        write(markdown.render(document), options)
    elif sys.stdout.isatty() and not options.output:
        terminal.print_document(document, Console())
    else:
        text = io.StringIO()
        terminal.print_document(
            document, Console(file=text, force_terminal=False, force_jupyter=False)
        )
        write(text.getvalue(), options)


def write(text: str, options: argparse.Namespace) -> None:
    content = text.encode(errors="replace")
    if options.output:
        with writing(options.output):
            options.output.parent.mkdir(parents=True, exist_ok=True)
            options.output.write_bytes(content)
        return
    with writing("standard output"):
        try:
            sys.stdout.buffer.write(content)
            sys.stdout.buffer.flush()
        except BrokenPipeError:  # `| head` has seen enough, which must not change the exit status
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def tell(text: str) -> None:
    print(text, file=sys.stderr)


@contextmanager
def writing(where: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"cannot write {where}: {error.strerror}") from error
