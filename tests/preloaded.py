"""What the server of forking.py imports."""

import gc
import importlib

gc.disable()
for name in (
    *("torch.distributed", "pandas", "pyarrow.pandas_compat", "sweeper.launch.inline"),
    *("matplotlib.figure", "matplotlib.backends.backend_svg", "matplotlib.style"),
    *(f"sweeper.commands.{name}" for name in ("step", "resume", "report", "compare", "listing")),
    *("sweeper.cli", "sweeper.launch.supervisor", "sweeper.scenarios.paged_decode"),
):
    importlib.import_module(name)
gc.freeze()
gc.enable()
