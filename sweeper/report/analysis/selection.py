"""Picks the rows of a report (--where), and what their speedups are against (--baseline)."""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from sweeper.contract import DTYPE_SPELLINGS
from sweeper.errors import ConfigError
from sweeper.report import formatting as fmt
from sweeper.report.analysis.cases import sections
from sweeper.report.analysis.rows import complete, is_timed, mapping, values

_QUANTITY = re.compile(r"([-+]?[\d.]+(?:e[-+]?\d+)?)\s*(?:([kmgt])(?:ib?)?|b)?")
_ALIASES = {"ranks": "world_size", "nodes": "nnodes", "run": "run_id"}


def against(frame: pd.DataFrame, baseline: str) -> pd.DataFrame:
    """The rows, with each speedup against `baseline` on the same shape in the same run."""
    rows = complete(frame)
    cases = [case for section in sections(rows) for case in section.cases]
    names = dict.fromkeys(name for case in cases for name in case.rows)
    if rows and baseline not in names:
        raise ConfigError(
            f"--baseline {baseline}: no such backend. There are {fmt.listed(names, 20)}"
        )
    for case in cases:
        for name, row in case.rows.items():
            both = is_timed(row) and baseline in case.rows and is_timed(case.rows[baseline])
            row["speedup"] = case.time(baseline) / case.time(name) if both else None
    speedups = pd.Series([row["speedup"] for row in rows], frame.index, float)
    return frame.assign(baseline=baseline, speedup=speedups)


def where(frame: pd.DataFrame, conditions: Sequence[str]) -> pd.DataFrame:
    """The rows that meet all `conditions`. Each is column=value, or column=one,another."""
    for condition in conditions:
        name, equals, wanted = (part.strip() for part in condition.partition("="))
        if not equals or not name:
            raise ConfigError(f"--where {condition}: write it as column=value")
        column, cells = _column(frame, name)
        texts = [_text(cell) for cell in cells]
        choices = [wanted] if wanted.startswith("[") else [wanted, *wanted.split(",")]
        accepted = {text for choice in choices for text in _readings(choice)}
        keep = [text in accepted for text in texts]
        if cells and not any(keep):
            there = fmt.listed(dict.fromkeys(fmt.value(column, cell) for cell in cells), 12)
            raise ConfigError(f"--where {condition} leaves no row: {name} is {fmt.plain(there)}")
        frame = frame.loc[keep]
    return frame


def _column(frame: pd.DataFrame, name: str) -> tuple[str, list[Any]]:
    for column in (name, name.lower(), f"{name}_bytes", _ALIASES.get(name, name)):
        if column in frame.columns:
            return column, values(frame[column])
    variable = name.removeprefix("env.")
    cells = [mapping(text).get(variable) for text in values(frame["env"])] if "env" in frame else []
    if not len(frame) or any(cell is not None for cell in cells):
        return name, cells
    nearest = difflib.get_close_matches(name, list(frame.columns), n=1)
    advice = f": did you mean {nearest[0]}?" if nearest else ""
    raise ConfigError(f"--where: there is no column {name}{advice}")


def _text(cell: Any) -> str:
    if isinstance(cell, list):
        return f"[{','.join(map(_text, cell))}]"
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "null" if cell is None else str(cell).lower()


def _readings(choice: str) -> Iterable[str]:
    """What `_text` gives for the cells that `choice` may mean: 4k is also 4096."""
    text = choice.strip().lower()
    yield from (text, DTYPE_SPELLINGS.get(text, text))
    if text.startswith("["):
        yield text.replace(" ", "")
    if match := _QUANTITY.fullmatch(text):
        try:
            yield _text(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))
        except ValueError:
            return
