"""What `report` and `compare` share: their options, and the writing of their result."""

import io
import os
import shlex
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console

from sweeper.errors import ConfigError
from sweeper.launch.folder import count_points
from sweeper.reporting.analysis.cases import Section
from sweeper.reporting.document import Document
from sweeper.reporting.render import html, markdown, terminal
from sweeper.results.schema import Row
from sweeper.targets import user_path

FORMATS = ("table", "markdown", "csv", "json", "html")

_LINES = 200  # of a table in the terminal or in Markdown, unless told otherwise
_ENDINGS = {".md": "markdown", ".csv": "csv", ".json": "json", ".html": "html", ".htm": "html"}


def parse(parser: ArgumentParser, argv: Sequence[str], formats: Sequence[str]) -> Namespace:
    """Add the shared options to `parser`, and read `argv`."""
    add = parser.add_argument
    add("--format", type=str.lower, choices=formats, help="table, or what --output ends in")
    add("--output", type=Path, metavar="FILE", help="write there, and not to standard output")
    where = "keep only these rows; may be repeated, and a,b means either"
    add("--where", action="append", default=[], metavar="COLUMN=VALUE", help=where)
    limit = f"lines of each table ({_LINES}; in HTML {html.LINES}); 0 for all"
    add("--limit", type=int, metavar="N", help=limit)
    add("--collective", metavar="NAME", help="that of an nccl-tests log which does not name it")
    add("--no-hosts", action="store_true", help="leave out hosts' names and GPUs' UUIDs")
    options = parser.parse_intermixed_args(argv)
    if options.limit is not None and options.limit < 0:
        raise ConfigError("--limit must be 0 or more")
    ending = options.output.suffix.lower() if options.output else ""
    if ending == ".parquet":
        raise ConfigError(f"--output {options.output}: a report would replace results")
    options.format = options.format or _ENDINGS.get(ending, "table")
    return options


def show(document: Document, options: Namespace, plotted: Sequence[Section] = ()) -> None:
    default = html.LINES if options.format == "html" else _LINES
    document = document.head(default if options.limit is None else options.limit or None)
    if options.format == "html":
        write(html.render(document, plotted), options)
    elif options.format == "markdown":
        write(markdown.render(document), options)
    else:
        text, on_screen = io.StringIO(), sys.stdout.isatty() and not options.output
        console = Console(file=text, force_terminal=on_screen, force_jupyter=False)
        terminal.print_document(document, console)
        write(text.getvalue(), options)


def write(text: str, options: Namespace) -> None:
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


def unfinished(rows: Sequence[Row], *runs: str) -> Iterator[str]:
    """A sentence on each of the `runs` whose plan has points that are not among its `rows`."""
    for run in runs:
        run_id, planned = count_points(user_path(run)) or (None, 0)
        if (done := sum(row["run_id"] == run_id for row in rows)) < planned:
            advice = f"Unless it is still going, run: python -m sweeper resume {shlex.quote(run)}"
            yield f"{run} is unfinished: {done:,} of {planned:,} points have a row. {advice}"


def tell(*texts: str) -> None:
    sys.stderr.writelines(f"{text}\n" for text in texts)


@contextmanager
def writing(where: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"cannot write {where}: {error.strerror}") from error
