"""What a report says, apart from how it looks. Every string in here is plain text."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Literal

Tone = Literal["", "good", "bad", "warn", "faint"]


@dataclass(frozen=True)
class Cell:
    text: str
    tone: Tone = ""
    mark: str = ""  # one character after a number, which stays aligned with those above it
    detail: str = ""  # shown on hovering
    is_whole: bool = False  # a terminal must not cut it short


@dataclass(frozen=True)
class Column:
    title: str
    note: str = ""  # a unit, or what kind of backend this is
    numeric: bool = True
    backend: bool = False  # the title is a backend's name, and takes its colour
    optional: bool = False  # not worth a table of its own where there is no room for it
    baseline: str | None = None  # it shows only while that baseline is chosen


@dataclass(frozen=True)
class Lines(Sequence[Sequence[Cell]]):
    """A line for each item, made when it is read: a table shows few of a large run's."""

    items: Sequence[Any]
    make: Callable[[Any], Sequence[Cell]]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        return self.make(self.items[index])

    def __iter__(self) -> Iterator[Sequence[Cell]]:
        return map(self.make, self.items)


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    lines: Sequence[Sequence[Cell]]
    keys: int = 1  # the first so many columns say what a line is about
    legend: str = ""
    left_out: int = 0
    ranks: Sequence[int] = ()  # if there are any, the lines of the lowest are kept

    def head(self, count: int | None) -> "Table":
        count = min(count or len(self.lines), len(self.lines))
        left_out = self.left_out + len(self.lines) - count
        kept = sorted(range(len(self.ranks)), key=self.ranks.__getitem__)[:count] or range(count)
        lines = [self.lines[index] for index in sorted(kept)]
        return replace(self, lines=lines, left_out=left_out, ranks=())

    def against(self, baseline: str | None) -> "Table":
        """Without the columns of other baselines."""
        kept = [column.baseline in (None, baseline) for column in self.columns]
        lines = Lines(self.lines, lambda line: [*compress(line, kept)])
        return replace(self, columns=[*compress(self.columns, kept)], lines=lines)


@dataclass(frozen=True)
class Remark:
    text: str
    tone: Tone = ""
    detail: str = ""  # may span lines: a stack, a command. Only HTML has room for it
    lines: Sequence[str] = ()  # shown under the text, in every format
    is_whole: bool = False  # a terminal must not cut it short


@dataclass(frozen=True)
class Part:
    title: str
    subtitle: str = ""
    findings: Sequence[Remark] = ()
    tables: Sequence[Table] = ()
    baselines: Sequence[str | None] = (None,)  # to choose from; the first is the rows' own

    @property
    def fixed_tables(self) -> list[Table]:
        """For a format in which no other baseline can be chosen."""
        return [table.against(self.baselines[0]) for table in self.tables]


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    parts: Sequence[Part]
    findings: Sequence[Remark] = ()  # on the whole
    closing: Remark | None = None  # for a terminal, where the start has scrolled away

    def head(self, count: int | None) -> "Document":
        """The same, with at most `count` lines in each table."""
        parts = [replace(p, tables=[table.head(count) for table in p.tables]) for p in self.parts]
        return replace(self, parts=parts)
