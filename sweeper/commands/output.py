"""What `report` and `compare` share: their options, and the writing of their result."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from sweeper.errors import ConfigError
from sweeper.reporting.analysis.selection import Selection
from sweeper.reporting.report import ENDINGS, HTML_LINES, LINES, Report, save, writing

FORMATS = ("table", "markdown", "csv", "json", "html")


def parse(parser: ArgumentParser, argv: Sequence[str], formats: Sequence[str]) -> Namespace:
    """Add the shared options to `parser`, and read `argv`."""
    add = parser.add_argument
    add("--format", type=str.lower, choices=formats, help="table, or what --output ends in")
    add("--output", type=Path, metavar="FILE", help="write there, and not to standard output")
    where = "keep only these rows; may be repeated, and a,b means either"
    add("--where", action="append", default=[], metavar="COLUMN=VALUE", help=where)
    limit = f"lines of each table ({LINES}; in HTML {HTML_LINES}); 0 for all"
    add("--limit", type=int, metavar="N", help=limit)
    add("--collective", metavar="NAME", help="that of an nccl-tests log which does not name it")
    add("--no-hosts", action="store_true", help="leave out hosts' names and GPUs' UUIDs")
    options = parser.parse_intermixed_args(argv)
    if options.limit is not None and options.limit < 0:
        raise ConfigError("--limit must be 0 or more")
    ending = options.output.suffix.lower() if options.output else ""
    if ending == ".parquet":
        raise ConfigError(f"--output {options.output}: a report would replace results")
    endings = ENDINGS | {".csv": "csv", ".json": "json"}
    options.format = options.format or endings.get(ending, "table")
    options.selection = Selection(options.where, options.collective, options.no_hosts)
    return options


def show(report: Report, options: Namespace) -> None:
    limit = {} if options.limit is None else {"limit": options.limit}
    if options.format == "html":
        write(report.html(**limit), options)
    elif options.format == "markdown":
        write(report.markdown(**limit), options)
    else:
        write(report.text(**limit, colour=sys.stdout.isatty() and not options.output), options)


def write(text: str, options: Namespace) -> None:
    if options.output:
        save(text, options.output)
        return
    with writing("standard output"):
        try:
            sys.stdout.buffer.write(text.encode(errors="replace"))
            sys.stdout.buffer.flush()
        except BrokenPipeError:  # `| head` has seen enough, which must not change the exit status
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def tell(*texts: str) -> None:
    sys.stderr.writelines(f"{text}\n" for text in texts)
