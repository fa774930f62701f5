"""How a sweep ended: its exit status, its table on the screen, and its report."""

from __future__ import annotations

import importlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pyarrow as pa

from sweeper.commands.screen import Screen
from sweeper.results.schema import FAILED, NOT_RUN, to_table

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Outcome:
    status: int
    table: pa.Table = field(default_factory=lambda: to_table([]))

    @classmethod
    def of(cls, table: pa.Table, planned: int, strict: bool) -> Self:
        statuses = set(table["status"].unique().to_pylist())
        failing = FAILED | NOT_RUN if strict else FAILED
        passed = "ok" in statuses and not statuses & failing and len(table) >= planned
        return cls(0 if passed else 1, table)

    @property
    def rows(self) -> pandas.DataFrame:
        frame: pandas.DataFrame = self.table.to_pandas()
        return frame


def import_reports() -> None:
    """Takes seconds, which are better spent while the workers start than after the last row."""
    with suppress(Exception):  # `conclude` will tell
        for name in (
            "sweeper.report.render.terminal",
            "sweeper.report.render.html",
            "matplotlib.figure",
        ):
            importlib.import_module(name)


def conclude(outcome: Outcome, folder: Path, screen: Screen) -> None:
    """Print the table and draw the report. The rows are safe, so neither may fail the sweep."""
    rows = outcome.rows
    try:
        from sweeper.report.render.terminal import print_summary

        print_summary(rows, screen.console)
    except Exception as error:
        screen.warn(f"Warning: no table could be printed: {type(error).__name__}: {error}")
    try:
        from sweeper.report.render.html import write_report

        write_report(rows, folder / "report.html")
    except Exception as error:
        screen.warn(f"Warning: report.html was not written: {type(error).__name__}: {error}")
    if not (rows["status"] == "ok").any():
        screen.say("Nothing was measured.")
