"""The public functions. Each imports what it needs when it is called."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    import pandas

    from sweeper.reporting.report import Comparison, Report
    from sweeper.results.load import Run


def run(overrides: str | Sequence[str] = (), **keywords: Any) -> pandas.DataFrame:
    """Run a sweep and return its rows, failed ones too.

    `overrides` are the words of a command line, and `keywords` are more of its keys. Among the
    `backends` may be functions, also from a notebook's cell.
    """
    from sweeper.commands.sweep import from_python

    return cast("pandas.DataFrame", from_python(overrides, keywords).table.to_pandas())


def load(*runs: Run) -> pandas.DataFrame:
    """The rows of run folders or Parquet files, as one table."""
    from sweeper.results.load import load

    return cast("pandas.DataFrame", load(*runs).to_pandas())


def report(
    *runs: Run,
    by: str | None = None,
    baseline: str | None = None,
    where: str | Sequence[str] = (),
    collective: str | None = None,
    no_hosts: bool = False,
) -> Report:
    """What `sweeper report` says. A run is a path, or rows as `run` and `load` return them."""
    from sweeper.commands.report import Source
    from sweeper.reporting.analysis.selection import Selection

    return Source(runs, Selection(_listed(where), collective, no_hosts), baseline, by).report()


def compare(
    base: Run | None = None,
    new: Run | None = None,
    *,
    threshold: str | float = "5%",
    strict: bool = False,
    ignore_options: bool = False,
    where: str | Sequence[str] = (),
    collective: str | None = None,
    no_hosts: bool = False,
) -> Comparison:
    """What `sweeper compare` says. The result's `passed` stands for the exit status."""
    from sweeper.commands.compare import judge
    from sweeper.reporting.analysis.selection import Selection
    from sweeper.reporting.report import Comparison

    picked = Selection(_listed(where), collective, no_hosts)
    return Comparison(judge(base, new, picked, threshold, strict, ignore_options))


def _listed(where: str | Sequence[str]) -> Sequence[str]:
    return [where] if isinstance(where, str) else where
