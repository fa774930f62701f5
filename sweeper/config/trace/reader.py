"""A trace's requests as numbers, less those that failed."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np

from sweeper.config import values
from sweeper.config.trace import forms
from sweeper.config.trace.blocks import Block
from sweeper.config.trace.columns import NO_OUTPUTS, Wanted
from sweeper.config.trace.forms import Cells
from sweeper.config.trace.lines import Lines
from sweeper.errors import ConfigError

BLOCK = 2**16  # requests

_FEWEST_WITH_A_TOTAL = 6  # rows; among fewer, a request may equal the sum by chance
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([.,'\s]\d{3})+")
_ZERO = re.compile(r"0(\.0)?")


class Reader:
    """`whole` reads to the end, outputs included. Otherwise no more is read than is asked for."""

    def __init__(self, path: Path, file: TextIO, wanted: Wanted, whole: bool) -> None:
        self.path, self.count, self.failed = path, 0, 0
        self.columns, self._requests = forms.read(Lines(path, file, in_blocks=whole), wanted)
        self._with_outputs = bool(self.columns.outputs) and (whole or self.columns.has_failures)

    def __iter__(self) -> Iterator[Block]:
        for item in self._requests:
            block = self._numbers(item) if isinstance(item, Cells) else item
            served = block.all(axis=1) if self.columns.has_failures else block[:, 0] > 0
            kept = block[served]
            self.count, self.failed = self.count + len(kept), self.failed + len(block) - len(kept)
            yield kept

    def even_blocks(self) -> Iterator[Block]:
        """Their size is fixed, so that what is drawn from them does not depend on the form."""
        parts, size = list[Block](), 0
        for block in self._refusing_a_total():
            parts.append(block)
            size += len(block)
            while size >= BLOCK:
                joined = np.concatenate(parts)
                yield joined[:BLOCK]
                parts, size = [joined[BLOCK:]], size - BLOCK
        if size:
            yield np.concatenate(parts)

    def _refusing_a_total(self) -> Iterator[Block]:
        """As a request, a spreadsheet's last row would outweigh all the others."""
        sums = last = np.zeros(1, np.int64)
        for block in filter(len, self):
            sums, last = sums + block.sum(axis=0), block[-1]
            yield block
        if self.count >= _FEWEST_WITH_A_TOTAL and (sums == 2 * last).all():
            raise ConfigError(f"{self.path}: the last row is the total of the others: delete it")

    def _numbers(self, cells: Cells) -> Block:
        where = f"{self.path}, line {cells.line}: the length of request {self.count + self.failed}"
        if _is_zero(cells.prompt) and (self.columns.has_failures or _is_zero(cells.output)):
            return np.zeros((1, 1 + self._with_outputs), np.int64)
        lengths = [_length(cells.prompt, where)]
        if self._with_outputs:
            try:
                lengths.append(0 if _is_zero(cells.output) else _length(cells.output, where))
            except ConfigError as error:
                advice = f"trace_output_column={NO_OUTPUTS} leaves that column out"
                raise ConfigError(f"{error} (in {self.columns.outputs}; {advice})") from error
        return np.array([lengths], np.int64)


def _is_zero(cell: object) -> bool:
    return bool(_ZERO.fullmatch(str(cell)))


def _length(cell: object, where: str) -> int:
    if isinstance(cell, str) and _GROUPED_DIGITS.fullmatch(cell):
        raise ConfigError(f"{where} is {cell!r}: write it with no thousands separator or decimals")
    return values.count(cell, where)
