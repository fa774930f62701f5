"""An Arrow table as rows of plain Python values.

A report reads a third of the columns. So a row is only a place in the table, and a column becomes
Python values when it is first read.
"""

from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from itertools import pairwise
from typing import Any

import pyarrow as pa

from sweeper.results.schema import RESERVED

Row = MutableMapping[str, Any]


def records(table: pa.Table) -> list[Row]:
    columns = _Columns(table)
    return [_Record(columns, place) for place in range(len(table))]


class _Columns(dict[str, list[Any]]):
    """Those that have been read or set."""

    def __init__(self, table: pa.Table) -> None:
        self.table, self.names = table, dict.fromkeys(table.column_names)

    def __missing__(self, name: str) -> list[Any]:
        if name not in self.names:
            raise KeyError(name)
        column = self.table[name].combine_chunks()
        if name not in (*RESERVED, "plan_us", "in_model_us") and pa.types.is_floating(column.type):
            with suppress(pa.ArrowInvalid):  # pandas makes floats of whole numbers with gaps
                column = column.cast(pa.int64())
        return self.setdefault(name, _values(column))


class _Record(Row):
    __slots__ = ("_columns", "_place")

    def __init__(self, columns: _Columns, place: int) -> None:
        self._columns, self._place = columns, place

    def __getitem__(self, name: str) -> Any:
        return self._columns[name][self._place]

    def get(self, name: str, default: Any = None) -> Any:
        return self._columns[name][self._place] if name in self._columns.names else default

    def __contains__(self, name: object) -> bool:
        return name in self._columns.names

    def __setitem__(self, name: str, value: Any) -> None:
        """With a new name, the table's other rows get None."""
        columns = self._columns
        if name not in columns.names:
            columns.names[name], columns[name] = None, [None] * len(columns.table)
        columns[name][self._place] = value

    def __delitem__(self, name: str) -> None:
        raise TypeError("a row has every column of its table")

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns.names)

    def __len__(self) -> int:
        return len(self._columns.names)


def _values(column: pa.Array) -> list[Any]:
    """Equal values are one object. Arrow's own `to_pylist` makes one for each, and is slower."""
    if column.null_count == len(column):
        return [None] * len(column)
    if pa.types.is_list(column.type):
        items, ends = _values(column.values), pairwise(column.offsets.to_numpy().tolist())
        lists = zip(ends, column.is_valid().to_pylist(), strict=True)
        return [items[start:end] if is_valid else None for (start, end), is_valid in lists]
    if pa.types.is_nested(column.type):
        return list(column.to_pylist())
    if pa.types.is_floating(column.type) and not column.null_count:  # few of which are equal
        return list(column.to_numpy().tolist())
    encoded = column.dictionary_encode(null_encoding="encode")
    return [*map(encoded.dictionary.to_pylist().__getitem__, encoded.indices.to_numpy().tolist())]
