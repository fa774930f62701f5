"""Reads a block of a trace with Arrow, if it is plainly regular. Otherwise the result is None."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute, csv
from pyarrow import json as arrow_json

from sweeper.config.trace.columns import Columns

Block = NDArray[np.int64]  # [request, 1 or 2]: the prompt's length, and perhaps the output's

_PLAIN_NUMBER = r"^ *(0|[1-9][0-9]{0,9})(\.0)? *$"
_LARGEST = 10**10


def of_table(
    text: str, separator: str, width: int, places: Sequence[int], columns: Columns
) -> Block | None:
    if text.count('"') % 2:  # the block ends within a field
        return None
    names, wanted, data = [*map(str, range(width))], [*map(str, places)], text.encode()
    with suppress(pa.ArrowException):
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            csv.ConvertOptions(
                include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())
            ),
        )
        plain = (compute.match_substring_regex(one, _PLAIN_NUMBER) for one in table.columns)
        if all(compute.all(one).as_py() for one in plain):
            numbers = (compute.ascii_trim_whitespace(one).cast("float64") for one in table.columns)
            return _block([*numbers], columns)
    return None


def of_json_lines(text: str, columns: Columns) -> Block | None:
    data = text.encode()
    with suppress(pa.ArrowException, ValueError, LookupError, AttributeError, RecursionError):
        first = json.loads(text.lstrip().partition("\n")[0])
        paths = [_spelling(first, name) for name in columns.names]
        table = arrow_json.read_json(
            pa.py_buffer(data),
            arrow_json.ReadOptions(block_size=len(data) // 4 + 2**16),  # a part for each thread
            arrow_json.ParseOptions(pa.schema(_fields(paths)), unexpected_field_behavior="ignore"),
        )
        return _block([compute.struct_field(table.to_struct_array(), p) for p in paths], columns)
    return None


def _spelling(content: dict[str, Any], name: str) -> list[str]:
    """The keys on the way to the dotted `name`, in the file's own letter case."""
    keys = {key.strip().lower(): key for key in content}
    if name in keys:
        return [keys[name]]
    head, _, tail = name.partition(".")
    return [keys[head], *_spelling(content[keys[head]], tail)]


def _fields(paths: Sequence[list[str]]) -> dict[str, pa.DataType]:
    within = {head: [p[1:] for p in paths if p[0] == head and p[1:]] for head, *_ in paths}
    return {key: pa.struct(_fields(rest)) if rest else pa.float64() for key, rest in within.items()}


def _block(arrays: Sequence[pa.ChunkedArray], columns: Columns) -> Block | None:
    numbers = np.stack([array.to_numpy() for array in arrays], axis=1)  # a null becomes NaN
    if not ((numbers >= 0) & (numbers < _LARGEST) & (numbers == numbers.round())).all():
        return None
    without_prompt = numbers[numbers[:, 0] == 0]
    have_failed = columns.has_failures or (columns.outputs and not without_prompt.any())
    if len(without_prompt) and not have_failed:
        return None
    return numbers.astype(np.int64)
