"""Find the fastest attention kernel or collective for a model and its hardware.

Importing this package is quick: it loads neither torch nor pandas.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from sweeper.bus_factors import bus_factor
from sweeper.contract import Expected, InputSet, Param, Run, Scenario, Shape, Site, Work, Write
from sweeper.dtypes import dtype_name
from sweeper.errors import ConfigError, RunError, Unavailable, Unsupported

if TYPE_CHECKING:
    import pandas

__version__ = "0.2.0"
__all__ = ["Expected", "InputSet", "Param", "Run", "Scenario", "Shape", "Site", "Work", "Write"]
__all__ += ["ConfigError", "RunError", "Unavailable", "Unsupported"]
__all__ += ["bus_factor", "dtype_name", "load", "run"]


def load(*runs: str | os.PathLike[str]) -> pandas.DataFrame:
    """The rows of run folders or Parquet files, as one table."""
    from sweeper.results.load import load

    return cast("pandas.DataFrame", load(*runs).to_pandas())


def run(overrides: str | Sequence[str]) -> pandas.DataFrame:
    """Run a sweep, given the words of a command line, and return its rows, failed ones too."""
    from sweeper.commands.step import as_sweep
    from sweeper.commands.sweep import sweep

    words = shlex.split(overrides) if isinstance(overrides, str) else list(overrides)
    words = as_sweep(words[1:]) if words[:1] == ["step"] else words
    return cast("pandas.DataFrame", sweep(words).table.to_pandas())
