"""Picks the rows of a report (--where), and what their speedups are against (--baseline)."""

import difflib
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sweeper.dtypes import dtype_name
from sweeper.errors import ConfigError
from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.cases import sections
from sweeper.reporting.records import Row
from sweeper.reporting.rows import complete, is_timed, mapping
from sweeper.results.stats import speedups
from sweeper.units import parse_size

_ALIASES = {"ranks": "world_size", "nodes": "nnodes", "run": "run_id", "layers": "layer_group"}


@dataclass(frozen=True)
class Selection:
    """The options that `report` and `compare` both read their rows with."""

    where: Sequence[str] = ()
    collective: str | None = None
    no_hosts: bool = False


def set_baseline(rows: Sequence[Row], baseline: str) -> None:
    """Gives each row its speedup against `baseline`, on the same shape in the same run."""
    completed = complete([ChainMap({}, row) for row in rows])  # which leaves `rows` as they are
    entries = [entry for section in sections(completed) for entry in section.entries()]
    if rows and baseline not in (names := dict.fromkeys(entry.backend for entry in entries)):
        there = fmt.listed(names, 20)
        raise ConfigError(f"--baseline {baseline}: no such backend. There are {there}")
    timed = [entry for entry in entries if is_timed(entry.row)]
    ratios = speedups([(case, name, baseline, row["median_us"]) for case, name, row in timed])
    by_row = {id(entry.row): ratio for entry, ratio in zip(timed, ratios, strict=True)}
    for row, full in zip(rows, completed, strict=True):
        row.update(baseline=baseline, speedup=by_row.get(id(full)))


def where(rows: list[Row], conditions: Sequence[str]) -> list[Row]:
    """The rows that meet all `conditions`. Each is column=value, or column=one,another."""
    for condition in conditions:
        name, equals, wanted = (part.strip() for part in condition.partition("="))
        if not equals or not name:
            raise ConfigError(f"--where {condition}: write it as column=value")
        column, cells = _column(rows, name) if rows else (name, [])
        choices = [wanted] if wanted.startswith("[") else [wanted, *wanted.split(",")]
        accepted = {text for choice in choices for text in _readings(choice.strip().lower())}
        rows = [row for row, cell in zip(rows, cells, strict=True) if _text(cell) in accepted]
        if cells and not rows:
            there = fmt.listed(dict.fromkeys(fmt.value(column, cell) for cell in cells), 12)
            raise ConfigError(f"--where {condition} leaves no row: {name} is {fmt.plain(there)}")
    return rows


def _column(rows: Sequence[Row], name: str) -> tuple[str, list[Any]]:
    for column in (name, name.lower(), f"{name}_bytes", _ALIASES.get(name, name)):
        if column in rows[0]:
            return column, [row[column] for row in rows]
    cells = [mapping(row.get("env")).get(name.removeprefix("env.")) for row in rows]
    if any(cell is not None for cell in cells):
        return name, cells
    nearest = difflib.get_close_matches(name, rows[0], n=1)
    advice = f": did you mean {nearest[0]}?" if nearest else ""
    raise ConfigError(f"--where: there is no column {name}{advice}")


def _text(cell: Any) -> str:
    if isinstance(cell, list):
        return f"[{','.join(map(_text, cell))}]"
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "null" if cell is None else str(cell).lower()


def _readings(text: str) -> Iterator[str]:
    """What `_text` gives for the cells that `text` may mean: 4k is also 4096."""
    yield from (text, dtype_name(text), text.replace(" ", "") if text.startswith("[") else text)
    for parse in (float, parse_size):
        with suppress(ValueError):
            yield _text(parse(text))
