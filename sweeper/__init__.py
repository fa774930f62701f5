"""Find the fastest attention kernel or collective for a model and its hardware.

Importing this package is quick: it loads neither torch nor pandas.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sweeper.contract import Expected, Param, Run, Scenario, Shape, Site, Work, Write
from sweeper.errors import ConfigError, RunError, Unavailable, Unsupported

if TYPE_CHECKING:
    import pandas

__version__ = "0.1.0"
__all__ = [
    "ConfigError",
    "Expected",
    "Param",
    "Run",
    "RunError",
    "Scenario",
    "Shape",
    "Site",
    "Unavailable",
    "Unsupported",
    "Work",
    "Write",
    "load",
    "run",
]


def load(*runs: str | os.PathLike[str]) -> pandas.DataFrame:
    """The rows of run folders or Parquet files, as one table."""
    from sweeper.results.load import load

    return load(*runs)


def run(overrides: str | Sequence[str]) -> pandas.DataFrame:
    """Run a sweep, given the words of a command line, and return its rows, failed ones too."""
    import shlex

    from sweeper.commands.sweep import sweep

    words = shlex.split(overrides) if isinstance(overrides, str) else list(overrides)
    return sweep(words).rows
