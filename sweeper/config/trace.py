"""Request lengths from a trace: a table with a header, JSON Lines, or a plain list of numbers."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from sweeper.config import values
from sweeper.config.json_object import once, parse_object
from sweeper.errors import ConfigError, brief
from sweeper.text import open_text

MAX_LINE = 8 * 2**20  # characters; a trace may hold whole prompts
MAX_TITLE_LINES = 50
MAX_BLANK_LINES = 100_000  # in a row
LENGTH_COLUMNS = ("ContextTokens", "input_length", "num_prefill_tokens")  # Azure, Mooncake, Vidur

_NUMBER = re.compile(r"[-+]?\d[\d._]*(e[-+]?\d+)?[km]?", re.IGNORECASE)
_ITEM = re.compile(r"[^\s,;|\[\]\"']+")  # of a plain list
_OF_THE_OUTPUT = re.compile("output|generat|decod|complet|respon", re.IGNORECASE)

_Line = tuple[int, str]  # with its number
_Lines = Iterator[_Line]
_Cells = Iterator[tuple[int, str, Any]]  # each length, after its line and the name of its column


class Trace(NamedTuple):
    lengths: list[int]
    column: str  # what was read; empty for a plain list


def read_trace(path: Path, count: int, column: str | None) -> Trace:
    """The lengths of the first `count` requests. The rest of the file is not read."""
    lengths, name = list[int](), ""
    with open_text(path) as file:
        for line, its_column, cell in islice(_cells(path, _lines(path, file), column), count):
            name = its_column
            where = f"{path}, line {line}: the length of request {len(lengths)}"
            if isinstance(cell, str) and re.fullmatch(r"[1-9]\d{0,2}([.,'\s]\d{3})+", cell):
                advice = "write it with no thousands separator or decimals"
                raise ConfigError(f"{where} is {cell!r}: {advice}")
            lengths.append(values.count(cell, where))
    if len(lengths) < count:
        held = f"{len(lengths) or 'no'} request{'s' * (len(lengths) != 1)}"
        advice = "lower batch, or give a longer trace"
        raise ConfigError(f"{path} holds {held}, and batch={count} needs more: {advice}")
    return Trace(lengths, name)


def _lines(path: Path, file: TextIO) -> _Lines:
    blank = 0
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise ConfigError(f"{path}, line {number} is over the limit of {MAX_LINE >> 20} MiB")
        if "\0" in line:
            raise ConfigError(f"{path} is not UTF-8 text: save it as CSV, in UTF-8")
        if (blank := 0 if _is_filled((number, line)) else blank + 1) > MAX_BLANK_LINES:
            raise ConfigError(f"{path}, line {number}: over {MAX_BLANK_LINES:,} blank lines")
        yield number, line


def _is_filled(line: _Line) -> bool:
    is_comment = line[1].lstrip().startswith(("# ", "#\n", "//"))
    return not is_comment and bool(line[1].strip(' \t\n,;|"\xa0\x1a\ufeff'))


def _cells(path: Path, lines: _Lines, column: str | None) -> _Cells:
    """Skip any title, and read on in the way that the first line after it calls for."""
    lines, ahead = tee(lines)
    head = list(islice(filter(_is_filled, ahead), MAX_TITLE_LINES + 1))
    for index, (number, line) in enumerate(head[:MAX_TITLE_LINES]):
        rest = islice(lines, number - 1, None)
        if re.match(r"\s*(\{|\[\s*\{)", line):
            return _json_lines(path, filter(_is_filled, rest), column)
        if separator := _separator(line, column):
            return _table(path, rest, separator, column)
        items = _ITEM.findall(line[:1000])
        in_title = any(_separator(below, column) for _, below in head[index + 1 : index + 2])
        if (line.strip() == "[" or (items and all(map(_NUMBER.fullmatch, items)))) and not in_title:
            return _plain_list(path, filter(_is_filled, rest), head[:index], column)
    if head:
        raise _no_column(path, _likely_header(head), column)
    return iter(())


def _splits(line: str) -> dict[str, list[str]]:
    """The cells of `line`, by each separator that it may have."""
    readers = {s: csv.reader([line[:100_000]], delimiter=s, skipinitialspace=True) for s in ",;\t|"}
    return {s: [cell.strip() for cell in next(reader)] for s, reader in readers.items()}


def _separator(line: str, column: str | None) -> str | None:
    """What parts the cells of `line`, if it is a header with a column of lengths."""
    named = {s: len(cells) for s, cells in _splits(line).items() if _matching(cells, column)}
    return max(named, key=named.__getitem__, default=None)


def _bare(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())


def _matching(names: Sequence[str], column: str | None) -> list[str]:
    wanted = set(map(_bare, LENGTH_COLUMNS if column is None else [column])) - {""}
    return [name for name in names if name == column] or [n for n in names if _bare(n) in wanted]


def _choose(path: Path, line: int, names: Sequence[str], column: str | None) -> str:
    if not (matching := _matching(names, column)):
        raise _no_column(path, names, column)
    if len(matching) > 1:
        fix = "choose with trace_column=" if len(set(map(_bare, matching))) > 1 else "rename one"
        both = " and ".join(matching[:2])
        raise ConfigError(f"{path}, line {line}: both {both} hold lengths: {fix}")
    return matching[0]


def _no_column(path: Path, names: Sequence[str], column: str | None) -> ConfigError:
    shown = ", ".join(map(brief, names[:20])) + ", ..." * (len(names) > 20)
    lack = "no column of lengths that is known" if column is None else f"no column {column!r}"
    return ConfigError(f"{path} has {lack}. It has {shown}: choose with trace_column=NAME")


def _likely_header(lines: Iterable[_Line]) -> list[str]:
    """The cells of the widest line that holds no number."""
    rows = [max(_splits(line).values(), key=len) for _, line in lines]
    wordy = [row for row in rows if not any(map(_NUMBER.fullmatch, row))] or rows
    return max(([cell for cell in row if cell] for row in wordy), key=len)


def _table(path: Path, lines: _Lines, separator: str, column: str | None) -> _Cells:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    header: list[str] = []
    for number, line in filter(_is_filled, lines):
        text = chain([line], (more for _, more in lines))  # a quoted field may span several lines
        try:
            cells = next(csv.reader(text, delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise ConfigError(f"{path}, line {number}: {error}: is a quote left open?") from error
        row = [cell.strip() for cell in cells]
        if not header:
            header, index = row, row.index(_choose(path, number, row, column))
        cut_short = len(row) <= index + 1 and any(header[len(row) :])
        if cut_short or any(row[len(header) :]):
            counts = f"{len(row)} fields, and the header has {len(header)}"
            raise ConfigError(f"{path}, line {number} has {counts}")
        if row != header:  # which comes again where files were joined
            yield number, header[index], row[index]


def _json_lines(path: Path, lines: _Lines, column: str | None) -> _Cells:
    name = None
    for number, line in lines:
        if re.match(r"\s*(\[|\{\s*$)", line):
            raise ConfigError(f"{path}, line {number}: write one JSON object a line, in no list")
        request = parse_object(line.strip().lstrip("\ufeff"), str(path), number)
        if (name := name or _choose(path, number, list(request), column)) not in request:
            raise ConfigError(f"{path}, line {number} has no {name}")
        yield number, name, once(request[name], f"{path}, line {number}: {name}")


def _plain_list(path: Path, lines: _Lines, above: list[_Line], column: str | None) -> _Cells:
    """A number on each line, or all on one line."""
    lines = (line for line in lines if line[1].strip() not in "[]")
    start, title = list(islice(lines, 2)), above[-1][1].strip() if above else ""
    is_wide = any(len(_ITEM.findall(line)) > 1 for _, line in start)
    is_name = len(title.split()) == 1 or _OF_THE_OUTPUT.search(title)
    if above and (column is not None or is_wide or (is_name and not title.startswith("#"))):
        raise _no_column(path, _likely_header(above), column)
    if column is not None:
        raise ConfigError(f"{path} has no header, so no column {column!r}: leave trace_column out")
    for number, line in chain(start, lines):
        if "{" in line:
            raise ConfigError(f"{path}, line {number}: write one JSON object a line, in no list")
        items = _ITEM.findall(line)
        if len(items) > 1 and (len(start) > 1 or re.fullmatch(r'"?\d\d?,\d{3}"?\s*', line)):
            advice = "write one a line, with no thousands separator, or add a header"
            problem = f"{brief(line.strip())} is more than one number"
            raise ConfigError(f"{path}, line {number}: {problem}: {advice}")
        yield from ((number, title and f"the numbers under {brief(title)}", item) for item in items)
