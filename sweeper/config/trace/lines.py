"""A trace's lines, within their limits: one by one, or a block at a time where that is quicker."""

import io
import re
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self, TextIO, TypeVar

from sweeper.errors import ConfigError

T = TypeVar("T")
Line = tuple[int, str]  # with its number

MAX_LINE = 8 * 2**20  # characters; a trace may hold whole prompts
MAX_RESULT = 128 * 2**20  # of a serving benchmark, which holds every token's latency
MAX_BLANK_LINES = 100_000  # in a row
BLOCK = 2**20

_COMMENTS = ("# ", "#\n", "//")
_COMMENT = re.compile(rf"\n[^\S\n]*(?:{'|'.join(_COMMENTS)})")
_RESULT = re.compile(r'"input_lens"\s*:\s*\[')


def is_filled(line: Line) -> bool:
    is_comment = line[1].lstrip().startswith(_COMMENTS)
    return not is_comment and bool(line[1].strip(' \t\n,;|"\xa0\x1a\ufeff'))


class Lines:
    def __init__(self, path: Path, file: TextIO, in_blocks: bool) -> None:
        self.path, self._file, self._in_blocks = path, file, in_blocks
        self._count, self._blank = 0, 0
        self._ahead: deque[Line] = deque()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Line:
        if self._ahead:
            return self._ahead.popleft()
        text = self._file.readline(MAX_LINE + 1)
        if len(text) > MAX_LINE and _RESULT.search(text):
            return self._numbered(text + self._rest_of_line(text, MAX_RESULT), MAX_RESULT)
        if not text:
            raise StopIteration
        return self._numbered(text, MAX_LINE)

    def put_back(self, line: Line) -> None:
        self._ahead.appendleft(line)

    def peek(self) -> Line | None:
        """The next line that holds something."""
        if line := next(filter(is_filled, self), None):
            self.put_back(line)
        return line

    def rest(self) -> str:
        text = self._file.read(MAX_RESULT + 1)
        if len(text) > MAX_RESULT:
            raise ConfigError(f"{self.path} is over the limit of {MAX_RESULT >> 20} MiB for JSON")
        return text

    def parsed(
        self, by_line: Callable[[Line], Iterator[T]], by_block: Callable[[str], T | None]
    ) -> Iterator[T]:
        """A block that `by_block` declines goes to `by_line`, which can name a line at fault."""
        while True:
            if self._in_blocks and not self._ahead and (text := self._file.read(BLOCK)):
                text += self._rest_of_line(text, MAX_LINE)
                if _is_regular(text) and (block := by_block(text)) is not None:
                    self._count, self._blank = self._count + text.count("\n"), 0
                    yield block
                else:
                    self._ahead += (self._numbered(one, MAX_LINE) for one in io.StringIO(text))
            elif (line := next(self, None)) is None:
                return
            elif is_filled(line):
                yield from by_line(line)

    def _rest_of_line(self, start: str, limit: int) -> str:
        return "" if start.endswith("\n") else self._file.readline(limit + 1)

    def _numbered(self, text: str, limit: int) -> Line:
        self._count += 1
        where = f"{self.path}, line {self._count}"
        if len(text) > limit:
            raise ConfigError(f"{where} is over the limit of {limit >> 20} MiB")
        if "\0" in text:
            raise ConfigError(f"{self.path} is not UTF-8 text: save it as CSV, in UTF-8")
        self._blank = 0 if is_filled(line := (self._count, text)) else self._blank + 1
        if self._blank > MAX_BLANK_LINES:
            raise ConfigError(f"{where}: over {MAX_BLANK_LINES:,} blank lines")
        return line


def _is_regular(block: str) -> bool:
    return len(block) <= MAX_LINE and "\0" not in block and not _COMMENT.search(f"\n{block}")
