"""A report as lines for a terminal. Text never passes through rich's markup."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

import pandas as pd
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from sweeper.report import formatting as fmt
from sweeper.report.analysis import summary
from sweeper.report.analysis.cases import sections
from sweeper.report.analysis.rows import complete
from sweeper.report.document import Cell, Column, Document, Part, Remark, Table

WIDTH = 100

_STYLES = {"": "", "good": "bold green", "bad": "red", "warn": "yellow", "faint": "dim"}
_GAP = 2
_SUMMARY_LINES = 120  # of all the tables after a sweep, as long as each keeps a dozen


def print_summary(rows: pd.DataFrame, console: Console) -> None:
    """The compact tables that follow a sweep."""
    parts = [summary.brief(section) for section in sections(complete(rows))]
    lengths = [len(table.lines) for part in parts for table in part.tables]
    most = None if sum(lengths) <= _SUMMARY_LINES else max(12, _SUMMARY_LINES // 2 // len(lengths))
    width = _width(console)
    lines: list[Text] = []
    for part in parts:
        lines += _heading(part.title, part.subtitle, width)
        for index, table in enumerate(part.tables):
            lines += _table(table.head(most), width, "report.html has them", titled=index > 0)
        lines += [Text()] * bool(part.tables and part.findings)
        lines += _remarks(part.findings, width, most_lines=2)
    _print([*lines, Text()] if lines else [], console)


def print_document(document: Document, console: Console) -> None:
    width = _width(console)
    lines = list(_heading(document.title, document.subtitle, width))[1:]
    lines += _remarks(document.findings, width)
    for part in document.parts:
        lines += _part(part, width)
    if document.closing:
        lines += [Text(), *_remarks([document.closing], width)]
    _print(lines, console)


def _width(console: Console) -> int:
    return max(60, min(WIDTH, console.width)) if console.is_terminal else WIDTH


def _print(lines: Iterable[Text], console: Console) -> None:
    encoding = console.encoding
    for line in lines:
        line.rstrip()
        line.plain = line.plain.encode(encoding, "replace").decode(encoding)
        console.print(line, soft_wrap=True)


def _part(part: Part, width: int) -> Iterator[Text]:
    yield from _heading(part.title, part.subtitle, width)
    yield from _remarks(part.findings, width)
    for table in part.tables:
        yield from _table(table, width, "pick some with --where, or all with --limit 0")


def _heading(title: str, subtitle: str, width: int) -> Iterator[Text]:
    yield Text()
    first, *rest = _wrapped(f"{title}: {subtitle}" if subtitle else title, "", width)
    first.stylize("bold", 0, len(fmt.plain(title)))
    yield from (first, *rest)


def _remarks(remarks: Iterable[Remark], width: int, most_lines: int = 6) -> Iterator[Text]:
    for remark in remarks:
        yield from _wrapped(remark.text, _STYLES[remark.tone], width, most_lines)


def _wrapped(text: str, style: str, width: int, most_lines: int = 6) -> list[Text]:
    lines = textwrap.wrap(
        fmt.plain(text),
        width,
        subsequent_indent="  ",
        break_on_hyphens=False,
        max_lines=most_lines,
        placeholder=" ...",
    )
    return [Text(line, style) for line in lines or [""]]


def _table(table: Table, width: int, advice: str, titled: bool = True) -> Iterator[Text]:
    """The table within `width`: as it is, or else with folded titles, with its first keys as
    headings, and at last with its other columns dealt over several tables."""
    longest = [40 if index < table.keys else width // 2 for index in range(len(table.columns))]
    lines = [[_fitted(*pair) for pair in zip(line, longest, strict=True)] for line in table.lines]
    needs = [max(cell_len(line[i].text) for line in lines) for i in range(len(longest))]
    marks = [any(line[i].mark for line in lines) for i in range(len(longest))]
    for fold in (False, True):
        titles = [
            _title(column, need, fold) for column, need in zip(table.columns, needs, strict=True)
        ]
        widths = [
            max(need, *map(cell_len, title)) for need, title in zip(needs, titles, strict=True)
        ]
        room = [needed + mark + _GAP for needed, mark in zip(widths, marks, strict=True)]
        if sum(room) <= width + _GAP:
            break
    hoisted = _hoisted(table, room, width + _GAP)
    keys = range(hoisted, table.keys)
    chunks = _chunks(table, room, width + _GAP - sum(room[i] for i in keys))

    def laid_out(cells: Sequence[Cell], indices: Sequence[int]) -> Text:
        text = Text()
        for i in indices:
            padding = " " * (widths[i] - cell_len(cells[i].text))
            text.append(padding * table.columns[i].numeric)
            text.append(cells[i].text + cells[i].mark.ljust(marks[i]), _STYLES[cells[i].tone])
            text.append(padding * (not table.columns[i].numeric) + " " * _GAP)
        return text

    for number, chunk in enumerate(chunks):
        indices = [*keys, *chunk]
        yield Text()
        if titled and table.title:
            yield Text(table.title + (", continued" if number else ""), "bold")
        for row in _header(table.columns, titles, indices):
            yield laid_out(row, indices)
        yield Text("-" * (sum(room[i] for i in indices) - _GAP), "dim")
        above: Sequence[Cell] = ()
        for line, whole in zip(lines, table.lines, strict=True):
            if hoisted and whole[:hoisted] != above:
                above = whole[:hoisted]
                pairs = (
                    f"{c.title}={cell.text}" for c, cell in zip(table.columns, above, strict=False)
                )
                yield from _wrapped(", ".join(pairs), "bold", width)
            yield laid_out(line, indices)
    if table.left_out:
        yield Text(f"... and {fmt.counted(table.left_out, 'more line')}: {advice}", "dim")
    if table.legend:
        yield from _wrapped(table.legend, "dim", width)


def _fitted(cell: Cell, width: int) -> Cell:
    return Cell(fmt.clip(fmt.plain(cell.text), width), cell.tone, cell.mark)


def _title(column: Column, need: int, fold: bool) -> list[str]:
    """A column's title, on several lines if it is to be folded, and then its note."""
    title = fmt.clip(fmt.plain(column.title), 40)
    lines = [title]
    if fold and len(title) > 8:
        pieces = re.findall(r"[^_ :(,]{1,14}[_ :(,]?|.", title)
        width = max(need, len(column.note), *(len(piece.strip()) for piece in pieces), 0)
        lines = [""]
        for piece in pieces:
            if len(lines[-1] + piece.strip()) > width:
                lines.append("")
            lines[-1] += piece
    return [*(line.strip() for line in lines), fmt.clip(fmt.plain(column.note), 20)]


def _header(
    columns: Sequence[Column], titles: Sequence[list[str]], indices: Sequence[int]
) -> Iterator[list[Cell]]:
    height = max(len(titles[i]) for i in indices)
    for level in range(-height, 0 if any(columns[i].note for i in indices) else -1):
        texts = (title[level] if -level <= len(title) else "" for title in titles)
        yield [Cell(text, "faint" if level == -1 else "") for text in texts]


def _hoisted(table: Table, room: Sequence[int], width: int) -> int:
    """How many of the first keys become headings, to leave room for the other columns."""
    for count in range(table.keys):
        groups = len({tuple(line[:count]) for line in table.lines})
        if sum(room[count:]) <= width and (not count or 2 * groups <= len(table.lines)):
            return count
    return next(n for n in range(table.keys + 1) if sum(room[n : table.keys]) <= width * 0.45)


def _chunks(table: Table, room: Sequence[int], width: int) -> list[list[int]]:
    chunks: list[list[int]] = [[]]
    for index in range(table.keys, len(room)):
        if chunks[-1] and sum(room[i] for i in chunks[-1]) + room[index] > width:
            chunks.append([])
        chunks[-1].append(index)
    return [chunk for chunk in chunks if not all(table.columns[i].optional for i in chunk)]
