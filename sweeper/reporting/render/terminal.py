"""A report as lines for a terminal. Text never passes through rich's markup."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rich.box import Box
from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table as RichTable
from rich.text import Text

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis import summary
from sweeper.reporting.document import Cell, Document, Remark, Table
from sweeper.reporting.records import Row

WIDTH = 100

_STYLES = {"": "", "good": "bold green", "bad": "red", "warn": "yellow", "faint": "dim"}
_RULE = Box("    \n    \n -- \n" + "    \n" * 5, ascii=True)  # under the titles, and no other line
_GAP = 2
_WHOLE = 20  # lines
_SUMMARY_LINES = 120  # of all the tables after a sweep, as long as each keeps a dozen


def print_summary(rows: Sequence[Row], console: Console) -> None:
    """The compact tables that follow a sweep."""
    parts = summary.brief(rows)
    lengths = [len(table.lines) for part in parts for table in part.tables]
    most = None if sum(lengths) <= _SUMMARY_LINES else max(12, _SUMMARY_LINES // 2 // len(lengths))
    width, blocks = _fit(console), list[RenderableType]()
    for part in parts:
        blocks += ["", _heading(part.title, part.subtitle, width)]
        for index, table in enumerate(part.fixed_tables):
            blocks += _table(table.head(most), width, "report.html has them", titled=index > 0)
        blocks += [*[""] * bool(part.tables and part.findings), *_remarks(part.findings, width, 2)]
    if blocks:
        console.print(Group(*blocks, ""))


def print_document(document: Document, console: Console) -> None:
    width = _fit(console)
    blocks = [_heading(document.title, document.subtitle, width)]
    blocks += _remarks(document.findings, width)
    for part in document.parts:
        blocks += ["", _heading(part.title, part.subtitle, width), *_remarks(part.findings, width)]
        for table in part.fixed_tables:
            blocks += _table(table, width, "pick some with --where, or all with --limit 0")
    if document.closing:
        blocks += ["", *_remarks([document.closing], width)]
    console.print(Group(*blocks))


def _fit(console: Console) -> int:
    console.width = min(WIDTH, console.width) if console.is_terminal else WIDTH
    return console.width


def _heading(title: str, subtitle: str, width: int) -> RenderableType:
    text = _wrapped(f"{title}: {subtitle}" if subtitle else title, "", width)
    text.stylize("bold", 0, len(fmt.plain(title)))
    return text


def _remarks(remarks: Iterable[Remark], width: int, most_lines: int = 6) -> list[Text]:
    texts = []
    for remark in remarks:
        room = max(most_lines, 6) if remark.lines else most_lines  # they continue its text
        room = _WHOLE if remark.is_whole else room
        texts.append(_wrapped(remark.text, _STYLES[remark.tone], width, room))
        texts += [_wrapped(line, "", width, indent="    ") for line in remark.lines]
    return texts


def _wrapped(text: str, style: str, width: int, most_lines: int = 6, indent: str = "") -> Text:
    wrapper = textwrap.TextWrapper(
        width, indent, f"{indent}  ", break_on_hyphens=False, max_lines=most_lines
    )
    return Text(wrapper.fill(fmt.plain(text)), style)


def _table(table: Table, width: int, advice: str, titled: bool = True) -> Iterator[RenderableType]:
    """A table that is too wide gets folded titles, and then is continued in further tables."""
    table = table.head(None)
    columns = list(zip(*table.lines, strict=True))
    widest = [max(cell_len(_text(cell)) for cell in column) for column in columns]
    marked = [any(cell.mark for cell in column) for column in columns]
    for fold in (False, True):
        titles = [_title(column.title, column.note, fold) for column in table.columns]
        widths = (
            max(n, *map(cell_len, t.split("\n"))) for n, t in zip(widest, titles, strict=True)
        )
        room = [need + mark + _GAP for need, mark in zip(widths, marked, strict=True)]
        if sum(room) <= width + _GAP:
            break
    chunks: list[list[int]] = [[]]
    for index in range(table.keys, len(room)):
        used = min(sum(room[: table.keys]), width * 0.6) + sum(room[i] for i in chunks[-1])
        chunks += [[]] if chunks[-1] and used + room[index] > width + _GAP else []
        chunks[-1].append(index)

    for number, chunk in enumerate(chunks):
        if not all(table.columns[index].optional for index in chunk):
            title = table.title + ", continued" * bool(number)
            yield Text(f"\n{title}" if titled and table.title else "", "bold")
            yield _grid(table, titles, marked, [*range(table.keys), *chunk])
    if table.left_out:
        yield Text(f"... and {fmt.counted(table.left_out, 'more line')}: {advice}", "dim")
    if table.legend:
        yield _wrapped(table.legend, "dim", width)


def _grid(table: Table, titles: list[str], marked: list[bool], shown: list[int]) -> RichTable:
    result = RichTable(box=_RULE, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)

    def aligned(i: int, text: str, tone: str = "", mark: str = "") -> RenderableType:
        return Padding(Text(text + mark, _STYLES[tone]), (0, marked[i] and not mark, 0, 0))

    for i in shown:
        title = titles[i] if any(table.columns[j].note for j in shown) else titles[i].rstrip()
        result.add_column(aligned(i, title), overflow="fold", no_wrap=i >= table.keys)
        result.columns[-1].justify = "right" if table.columns[i].numeric else "left"
    for line in table.lines:
        result.add_row(*(aligned(i, _text(line[i]), line[i].tone, line[i].mark) for i in shown))
    return result


def _text(cell: Cell) -> str:
    return fmt.plain(cell.text) if cell.is_whole else fmt.clip(fmt.plain(cell.text), 40)


def _title(title: str, note: str, fold: bool) -> str:
    title = fmt.clip(fmt.plain(title), 48)
    pieces = re.findall(r"[^ :(,\[]{1,14}?(?:[_ :(,\[]|$)|.{1,14}", title) if fold else [title]
    return "\n".join([*map(str.strip, pieces), fmt.clip(fmt.plain(note), 20)])
