"""A report as GitHub's Markdown, to paste into a pull request."""

import re
from collections.abc import Iterable, Iterator

from sweeper.reporting import formatting as fmt
from sweeper.reporting.document import Cell, Document, Remark, Table

# An underscore between two letters is no markup, and names are full of them.
_MARKUP = re.compile(
    r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[-+#=]|(?:(?<=^\d)|(?<=^\d\d))[.)](?= )"
)
# These are linked or notify someone even after a backslash, but not as code.
_LIVE = re.compile(r"(\w+://[^\s`|]+|www\.[^\s`|]+|@\w[\w/-]*|#\d+)")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def render(document: Document) -> str:
    blocks = [f"## {_escape(document.title)}", _escape(document.subtitle), _list(document.findings)]
    for part in document.parts:
        blocks += [f"### {_escape(part.title)}", _escape(part.subtitle), _list(part.findings)]
        blocks += [block for table in part.fixed_tables for block in _table(table)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _escape(text: str) -> str:
    return "".join(
        f" `{piece}` " if index % 2 else _MARKUP.sub(r"\\\g<0>", piece).translate(_ENTITIES)
        for index, piece in enumerate(_LIVE.split(fmt.plain(text).strip()))
    ).strip()


def _list(remarks: Iterable[Remark]) -> str:
    items = []
    for remark in remarks:
        items += [("- ", remark.text), *(("  - ", line) for line in remark.lines)]
    return "\n".join(bullet + _escape(fmt.clip(text, 600)) for bullet, text in items)


def _table(table: Table) -> Iterator[str]:
    yield f"**{_escape(table.title)}**" if table.title else ""
    lines = [
        [_escape(f"{c.title} ({c.note})" if c.note else c.title) for c in table.columns],
        ["---:" if column.numeric else ":---" for column in table.columns],
        *([_cell(cell) for cell in line] for line in table.lines),
    ]
    yield "\n".join(f"| {' | '.join(line)} |" for line in lines)
    if table.left_out:
        yield f"{fmt.counted(table.left_out, 'more line')} left out."
    yield _escape(table.legend.replace("   ", "; "))


def _cell(cell: Cell) -> str:
    text = cell.text if re.fullmatch(r"[-+][\d.,%]*", cell.text) else _escape(cell.text)
    return (f"**{text}**" if cell.tone in ("good", "bad") else text) + cell.mark.replace("*", "\\*")
