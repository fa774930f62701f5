"""The forms of a trace: a table with a header, JSON Lines, a benchmark's result, or a list."""

import csv
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

from sweeper.config.json_object import once, parse_object
from sweeper.config.trace import blocks
from sweeper.config.trace.blocks import Block
from sweeper.config.trace.columns import NO_OUTPUTS, Columns, Wanted, choose, not_found, of_prompts
from sweeper.config.trace.lines import MAX_LINE, Line, Lines, is_filled
from sweeper.errors import ConfigError, brief

MAX_TITLE_LINES = 50

_NUMBER = re.compile(r"[-+]?\d[\d._]*(e[-+]?\d+)?[km]?", re.IGNORECASE)
_ITEM = re.compile(r"[^\s,;|\[\]\"']+")  # of a plain list
_OF_THE_OUTPUT = re.compile("output|generat|decod|complet|respon", re.IGNORECASE)
_LIST_OF_LENGTHS = re.compile(r"len(gth)?s$")  # and not of token ids
_ONE_A_LINE = "write one JSON object a line, in no list"


class Cells(NamedTuple):
    """One request, as the file has it."""

    line: int
    prompt: Any
    output: Any = None


Requests = Iterator[Cells | Block]


def read(lines: Lines, wanted: Wanted) -> tuple[Columns, Requests]:
    """Skip any title, and read on in the way that the first line after it calls for."""
    above: list[Line] = []
    for line in islice(filter(is_filled, lines), MAX_TITLE_LINES):
        text = line[1]
        if text.startswith("version https://git-lfs."):
            raise ConfigError(f"{lines.path} is a Git LFS pointer: get the file with git lfs pull")
        if re.match(r"\s*(\{|\[\s*\{)", text):
            return _json(lines, line, wanted)
        if separator := _separator(text, wanted.prompts):
            return _table(lines, line, separator, wanted)
        items = _ITEM.findall(text[:1000])
        if text.strip() == "[" or (items and all(map(_NUMBER.fullmatch, items))):
            is_in_title = (below := lines.peek()) and _separator(below[1], wanted.prompts)
            if not is_in_title:
                lines.put_back(line)
                return _plain_list(lines, above, wanted)
        above.append(line)
    if above:
        raise not_found(lines.path, _likely_header(above), wanted.prompts)
    return Columns(""), iter(())


def _splits(line: str) -> dict[str, list[str]]:
    """The cells of `line`, by each separator that it may have."""
    readers = {s: csv.reader([line[:100_000]], delimiter=s, skipinitialspace=True) for s in ",;\t|"}
    return {s: [cell.strip() for cell in next(reader)] for s, reader in readers.items()}


def _separator(line: str, column: str | None) -> str | None:
    """What parts the cells of `line`, if it is a header with a column of lengths."""
    named = {s: len(cells) for s, cells in _splits(line).items() if of_prompts(cells, column)}
    return max(named, key=named.__getitem__, default=None)


def _likely_header(lines: Iterable[Line]) -> list[str]:
    """The cells of the widest line that holds no number."""
    rows = [max(_splits(line).values(), key=len) for _, line in lines]
    wordy = [row for row in rows if not any(map(_NUMBER.fullmatch, row))] or rows
    return max(([cell for cell in row if cell] for row in wordy), key=len)


def _table(lines: Lines, first: Line, separator: str, wanted: Wanted) -> tuple[Columns, Requests]:
    def cells_of(line: Line) -> list[str]:
        text = chain([line[1]], (more for _, more in lines))  # a quoted field may span lines
        try:
            cells = next(csv.reader(text, delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            where = f"{lines.path}, line {line[0]}"
            raise ConfigError(f"{where}: {error}: is a quote left open?") from error
        return [cell.strip() for cell in cells]

    def by_line(line: Line) -> Requests:
        row = cells_of(line)
        cut_short = len(row) <= places[0] + 1 and any(header[len(row) :])
        if cut_short or any(row[len(header) :]):
            counts = f"{len(row)} fields, and the header has {len(header)}"
            raise ConfigError(f"{lines.path}, line {line[0]} has {counts}")
        if row != header:  # which comes again where files were joined
            yield Cells(line[0], *(row[place] if place < len(row) else "" for place in places))

    def by_block(text: str) -> Block | None:
        return blocks.of_table(text, separator, len(header), places, columns)

    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    header = cells_of(first)
    columns = choose(lines.path, first[0], header, wanted)
    places = [header.index(name) for name in columns.names]
    return columns, lines.parsed(by_line, by_block)


def _json(lines: Lines, first: Line, wanted: Wanted) -> tuple[Columns, Requests]:
    def keys_of(line: Line) -> dict[str, Any]:
        if re.match(r"\s*(\[|\{\s*$)", line[1]):
            raise ConfigError(f"{lines.path}, line {line[0]}: {_ONE_A_LINE}")
        content = parse_object(line[1].strip().lstrip("\ufeff"), str(lines.path), line[0])
        return dict(_dotted(content))

    def requests_in(number: int, keys: dict[str, Any]) -> Requests:
        where = f"{lines.path}, line {number}"
        if columns.prompts not in keys:
            raise ConfigError(f"{where} has no {columns.prompts}")
        prompts = once(keys[columns.prompts], f"{where}: {columns.prompts}")
        outputs = keys.get(columns.outputs or "")
        if not (is_result and isinstance(prompts, list)):
            yield Cells(number, prompts, outputs)
        elif columns.outputs and not (isinstance(outputs, list) and len(outputs) == len(prompts)):
            raise ConfigError(f"{where}: {' and '.join(columns.names)} must be equally long lists")
        else:
            yield from (Cells(number, *both) for both in zip_longest(prompts, outputs or ()))

    def by_line(line: Line) -> Requests:
        return requests_in(line[0], keys_of(line))

    number, text = first
    if text.strip() == "{":  # a result that was indented for reading
        text += lines.rest()
        if re.search(r"\n\}\s*\{", text):
            raise ConfigError(f"{lines.path}, line {number}: {_ONE_A_LINE}")
    keys = keys_of((number, text))
    columns = choose(lines.path, number, [*keys], wanted)
    is_result = isinstance(keys[columns.prompts], list) and _LIST_OF_LENGTHS.search(columns.prompts)
    if is_result:
        rest: Requests = chain.from_iterable(map(by_line, filter(is_filled, lines)))
    else:
        rest = lines.parsed(by_line, partial(blocks.of_json_lines, columns=columns))
    return columns, chain(requests_in(number, keys), rest)


def _dotted(content: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in content.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _plain_list(lines: Lines, above: list[Line], wanted: Wanted) -> tuple[Columns, Requests]:
    """A number on each line, or all on one line."""

    def by_line(line: Line) -> Requests:
        number, text = line
        if "{" in text:
            raise ConfigError(f"{lines.path}, line {number}: {_ONE_A_LINE}")
        items = _ITEM.findall(text)
        if len(items) > 1 and (len(start) > 1 or re.fullmatch(r'"?\d\d?,\d{3}"?\s*', text)):
            advice = "write one a line, with no thousands separator, or add a header"
            problem = f"{brief(text.strip())} is more than one number"
            raise ConfigError(f"{lines.path}, line {number}: {problem}: {advice}")
        return (Cells(number, item) for item in items)

    def by_block(text: str) -> Block | None:
        return blocks.of_table(text, ",", 1, [0], columns)

    filled = (line for line in lines if is_filled(line) and line[1].strip() not in "[]")
    start, title = list(islice(filled, 2)), above[-1][1].strip() if above else ""
    is_wide = any(len(_ITEM.findall(line)) > 1 for _, line in start)
    is_name = len(title.split()) == 1 or _OF_THE_OUTPUT.search(title)
    if above and (wanted.prompts or is_wide or (is_name and not title.startswith("#"))):
        raise not_found(lines.path, _likely_header(above), wanted.prompts)
    outputs = None if wanted.outputs == NO_OUTPUTS else wanted.outputs
    for key, column in ("trace_column", wanted.prompts), ("trace_output_column", outputs):
        if column is not None:
            lack = f"no header, so no column {column!r}"
            raise ConfigError(f"{lines.path} has {lack}: leave {key} out")
    columns = Columns(title and f"the numbers under {brief(title)}")
    return columns, chain(*map(by_line, start), lines.parsed(by_line, by_block))
