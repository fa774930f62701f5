"""Find the fastest attention kernel or collective for a model and its hardware.

Importing this package is quick: it loads neither torch nor pandas.
"""

from sweeper.api import compare, load, report, run
from sweeper.bus_factors import bus_factor
from sweeper.contract import Expected, InputSet, Param, Run, Scenario, Shape, Site, Work, Write
from sweeper.dtypes import dtype_name
from sweeper.errors import ConfigError, RunError, Unavailable, Unsupported

__version__ = "0.2.0"
__all__ = ["Expected", "InputSet", "Param", "Run", "Scenario", "Shape", "Site", "Work", "Write"]
__all__ += ["ConfigError", "RunError", "Unavailable", "Unsupported"]
__all__ += ["bus_factor", "compare", "dtype_name", "load", "report", "run"]
