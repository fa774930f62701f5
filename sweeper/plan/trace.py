"""Request lengths from a trace: a table with a header, JSON Lines, or a plain list of numbers."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from sweeper.errors import ConfigError
from sweeper.plan import values
from sweeper.plan.json_object import once, parse_object
from sweeper.plan.text import open_text

MAX_LINE = 8 * 2**20  # characters; a trace may hold whole prompts
MAX_TITLE_LINES = 50
MAX_BLANK_LINES = 100_000  # in a row

LENGTH_COLUMNS = ("ContextTokens", "input_length", "num_prefill_tokens")  # Azure, Mooncake, Vidur

_SEPARATORS = ",;\t|"
_BLANK = ' \t\n,;|"\xa0\x1a\ufeff'
_NUMBER = re.compile(r"[-+]?\d[\d._]*(e[-+]?\d+)?[km]?", re.IGNORECASE)
_OF_THE_OUTPUT = re.compile("output|generat|decod|complet|respon", re.IGNORECASE)

_ONE_A_LINE = "write one JSON object a line, with no list around them"

_Line = tuple[int, str]
_Found = tuple[str, Iterator[tuple[int, Any]]]  # what is read, and each value with its line


@dataclass(frozen=True)
class Trace:
    lengths: list[int]
    column: str  # what was read; empty for a plain list


def read_trace(path: Path, count: int, column: str | None) -> Trace:
    """The lengths of the first `count` requests. The rest of the file is not read."""
    with open_text(path) as file:
        name, cells = _recognise(path, _lines(path, file), column)
        lengths = [
            _length(cell, f"{path}, line {line}: the length of request {request}")
            for request, (line, cell) in enumerate(islice(cells, count))
        ]
    if len(lengths) < count:
        raise ConfigError(
            f"{path} holds {len(lengths)} request{'s' * (len(lengths) != 1)}, and batch={count} "
            "needs more: lower batch, or give a longer trace"
        )
    return Trace(lengths, name)


def _lines(path: Path, file: TextIO) -> Iterator[_Line]:
    blank = 0
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise ConfigError(f"{path}, line {number} is over the limit of {MAX_LINE >> 20} MiB")
        if "\0" in line:
            raise ConfigError(f"{path} is not UTF-8 text: save it as CSV, in UTF-8")
        blank = blank + 1 if _is_blank(line) else 0
        if blank > MAX_BLANK_LINES:
            raise ConfigError(
                f"{path}, line {number}: over {MAX_BLANK_LINES:,} blank lines in a row"
            )
        yield number, line


def _is_blank(line: str) -> bool:
    return not line.strip(_BLANK) or line.lstrip().startswith(("# ", "#\n", "//"))


def _recognise(path: Path, lines: Iterator[_Line], column: str | None) -> _Found:
    """Skip any title, and read on in the way that the first line after it calls for."""
    above: list[_Line] = []
    while len(above) < MAX_TITLE_LINES and (first := _next_filled(lines)):
        number, line = first
        rest = chain([(number, line)], lines)
        if re.match(r"\s*(\[\s*\{|\{\s*$)", line):
            raise ConfigError(f"{path}, line {number}: {_ONE_A_LINE}")
        if line.lstrip().startswith("{"):
            return _json_lines(path, rest, column)
        if separator := _separator(line, column):
            return _table(path, rest, separator, column)
        if _is_numbers(line):
            following = _next_filled(lines) or (number, "")
            lines = chain([following], lines)
            if not _separator(following[1], column):  # or else the number is part of a title
                return _plain_list(path, chain([(number, line)], lines), above, column)
        above.append((number, line[:10_000]))
    if not above:
        raise ConfigError(f"{path} holds no requests")
    raise _no_column(path, _likely_header(above), column)


def _next_filled(lines: Iterator[_Line]) -> _Line | None:
    return next((item for item in lines if not _is_blank(item[1])), None)


def _separator(line: str, column: str | None) -> str | None:
    """What parts the cells of `line`, if it is a header with a column of lengths."""
    splits = {separator: _split(line, separator) for separator in _SEPARATORS}
    named = [separator for separator in splits if _matching(splits[separator], column)]
    return max(named, key=lambda separator: len(splits[separator]), default=None)


def _split(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _bare(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())


def _matching(names: Iterable[str], column: str | None) -> list[str]:
    names = list(names)
    if column in names:
        return [name for name in names if name == column]
    wanted = {_bare(name) for name in (LENGTH_COLUMNS if column is None else [column])} - {""}
    return [name for name in names if _bare(name) in wanted]


def _choose(path: Path, line: int, names: Sequence[str], column: str | None) -> str:
    matching = _matching(names, column)
    if not matching:
        raise _no_column(path, names, column)
    if len(matching) > 1:
        fix = "choose with trace_column=" if len(set(map(_bare, matching))) > 1 else "rename one"
        raise ConfigError(
            f"{path}, line {line}: both {matching[0]} and {matching[1]} hold lengths: {fix}"
        )
    return matching[0]


def _no_column(path: Path, names: Sequence[str], column: str | None) -> ConfigError:
    shown = ", ".join(values.brief(name) for name in names[:20]) + ", ..." * (len(names) > 20)
    lack = "no column of lengths that is known" if column is None else f"no column {column!r}"
    return ConfigError(f"{path} has {lack}. It has {shown}: choose with trace_column=NAME")


def _likely_header(lines: Sequence[_Line]) -> list[str]:
    """The cells of the widest line that holds no number."""
    rows = [max((_split(line, s) for s in _SEPARATORS), key=len) for _, line in lines]
    wordy = [row for row in rows if not any(_NUMBER.fullmatch(cell) for cell in row)] or rows
    return max(([cell for cell in row if cell] for row in wordy), key=len)


def _table(path: Path, lines: Iterator[_Line], separator: str, column: str | None) -> _Found:
    rows = _rows(path, lines, separator)
    first, header = next(rows)
    name = _choose(path, first, header, column)
    index = header.index(name)

    def cells() -> Iterator[tuple[int, Any]]:
        for line, row in rows:
            if row == header:  # files that were joined
                continue
            cut_short = len(row) < len(header) and len(row) <= index + 1 and any(header[len(row) :])
            if cut_short or any(row[len(header) :]):
                raise ConfigError(
                    f"{path}, line {line} has {len(row)} fields, and the header has {len(header)}"
                )
            yield line, row[index]

    return name, cells()


def _rows(path: Path, lines: Iterator[_Line], separator: str) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    for number, line in lines:
        if not _is_blank(line):
            more = (text for _, text in lines)  # a quoted field may run over several lines
            reader = csv.reader(chain([line], more), delimiter=separator, skipinitialspace=True)
            try:
                yield number, [cell.strip() for cell in next(reader)]
            except csv.Error as error:
                raise ConfigError(
                    f"{path}, line {number}: {error}: is a quote left open?"
                ) from error


def _json_lines(path: Path, lines: Iterator[_Line], column: str | None) -> _Found:
    requests = (
        (number, parse_object(line.strip().lstrip("\ufeff"), str(path), number))
        for number, line in lines
        if not _is_blank(line)
    )
    first = next(requests)
    name = _choose(path, first[0], list(first[1]), column)

    def cells() -> Iterator[tuple[int, Any]]:
        for line, request in chain([first], requests):
            if name not in request:
                raise ConfigError(f"{path}, line {line} has no {name}")
            yield line, once(request[name], f"{path}, line {line}: {name}")

    return name, cells()


def _items(line: str) -> list[str]:
    return re.findall(r"[^\s,;|\[\]\"']+", line)


def _is_numbers(line: str) -> bool:
    items = _items(line[:1000])
    return line.strip() == "[" or (bool(items) and all(map(_NUMBER.fullmatch, items)))


def _plain_list(
    path: Path, lines: Iterator[_Line], above: Sequence[_Line], column: str | None
) -> _Found:
    """A number on each line, or all on one line."""
    filled = ((n, line) for n, line in lines if not _is_blank(line) and line.strip() not in "[]")
    start = list(islice(filled, 2))
    title = above[-1][1].strip() if above else ""
    if above:
        wide = any(len(_items(line)) > 1 for _, line in start)
        is_name = len(title.split()) == 1 or _OF_THE_OUTPUT.search(title)
        if column is not None or wide or (is_name and not title.startswith("#")):
            raise _no_column(path, _likely_header(above), column)
    if column is not None:
        raise ConfigError(f"{path} has no header, so no column {column!r}: leave trace_column out")

    def cells() -> Iterator[tuple[int, Any]]:
        for number, line in chain(start, filled):
            if "{" in line:
                raise ConfigError(f"{path}, line {number}: {_ONE_A_LINE}")
            items = _items(line)
            if len(items) > 1 and (len(start) > 1 or re.fullmatch(r'"?\d\d?,\d{3}"?\s*', line)):
                raise ConfigError(
                    f"{path}, line {number}: {values.brief(line.strip())} is more than one number: "
                    "write one a line, with no thousands separator, or add a header"
                )
            yield from ((number, item) for item in items)

    return f"the numbers under {values.brief(title)}" if title else "", cells()


def _length(cell: Any, where: str) -> int:
    if isinstance(cell, str) and re.fullmatch(r"[1-9]\d{0,2}([.,'\s]\d{3})+", cell):
        raise ConfigError(f"{where} is {cell!r}: write it with no thousands separator or decimals")
    return values.count(cell, where)
