"""All that sweeper changes in Hydra, with its reason."""

import inspect
from functools import cache
from typing import Any

from hydra.core.override_parser import overrides_parser, overrides_visitor


@cache
def keep_asserts() -> None:
    """Hydra's parser steps over `(` and `:` inside assert statements, which `python -O` drops.

    It then fails on range(1,3) and {a:1}. So its visitor is compiled again, with them.
    """
    if not __debug__:
        source, file = inspect.getsource(overrides_visitor), overrides_visitor.__file__
        names: dict[str, Any] = dict(vars(overrides_visitor))
        exec(compile(source, file, "exec", optimize=0), names)
        vars(overrides_parser)["HydraOverrideVisitor"] = names["HydraOverrideVisitor"]
