"""Carries a function from a notebook or a script to the workers, with all that it refers to.

cloudpickle does that, but for Triton's kernels. They hold locks and compiled code, and are built
from their source, which for a notebook's cell is in no file. So the source travels too, and a
kernel is made anew from it. Triton has no public name for a kernel's class or plain function.

Runs' folders hold pickles that call `loads` and `rebuild_kernel`, so those must stay as they are.
"""

import ast
import inspect
import io
import linecache
import pickle
import pkgutil
import sys
import textwrap
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

Sources = dict[str, dict[int, str]]  # of each file or cell, some lines by their numbers

_DECORATORS = {  # by the class that each gives
    "JITFunction": "triton:jit",
    "InterpretedFunction": "triton:jit",
    "ConstexprFunction": "triton:constexpr_function",
    "GluonJITFunction": "triton.experimental.gluon:jit",
}
_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


def dumps(function: Callable[..., Any]) -> bytes:
    pickler = _Pickler(pickled := io.BytesIO())
    pickler.dump(function)
    return pickle.dumps((pickler.sources, pickled.getvalue()))


def loads(data: bytes) -> Any:
    sources, pickled = pickle.loads(data)
    for file, own in sources.items():
        known = dict(enumerate(linecache.getlines(file), 1)) | own  # other functions of that cell
        lines = [known.get(number, "\n") for number in range(1, max(known) + 1)]
        linecache.cache[file] = (0, None, lines, file)
    return pickle.loads(pickled)


def rebuild_kernel(
    decorator: str, function: FunctionType, names: dict[str, Any], options: dict[str, Any]
) -> Any:
    function.__globals__.update(names)
    return pkgutil.resolve_name(decorator)(function, **options)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.sources: Sources = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            with suppress(OSError, SyntaxError):
                lines, start = inspect.getsourcelines(value)
                self.sources.setdefault(value.co_filename, {}).update(enumerate(lines, start))
        elif str(type(value).__module__).startswith("triton.") and hasattr(value, "fn"):
            return _reduce_kernel(value)
        return super().reducer_override(value)


def _reduce_kernel(kernel: Any) -> Any:
    """An autotuner that cannot be imported is pickled as usual, and so reaches its kernel."""
    function = kernel
    while hasattr(function, "fn"):
        function = function.fn
    module, name = function.__module__, function.__name__
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is kernel:
        return pkgutil.resolve_name, (f"{module}:{name}",)
    if (decorator := _DECORATORS.get(type(kernel).__name__)) is None:
        return NotImplemented
    given = getattr(kernel, "kwargs", vars(kernel))  # the interpreter keeps them in a dict
    options = {option: given[option] for option in _JIT_OPTIONS if option in given}
    return rebuild_kernel, (decorator, function, _globals_in_source(function), options)


def _globals_in_source(function: FunctionType) -> dict[str, Any]:
    """Triton also looks up the names in annotations and defaults, which no bytecode holds."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(definition, ast.FunctionDef)
    nodes = (node for part in (definition.args, *definition.body) for node in ast.walk(part))
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    names -= {*function.__code__.co_varnames, *function.__code__.co_freevars}
    return {name: function.__globals__[name] for name in sorted(names & {*function.__globals__})}
