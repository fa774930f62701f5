"""Paged decode for libraries whose append is a launch of its own."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from importlib.util import find_spec
from typing import Any, Concatenate, ParamSpec

from sweeper import Run

from ..attention import paging
from ..attention.problems import AppendingProblem
from .architectures import capability
from .operands import is_fp8

Options = ParamSpec("Options")
Append = Callable[[], object]
Prepare = Callable[Concatenate[Any, Options], Run]


def stock_appender(p: AppendingProblem) -> Append:
    """Torch's append. An fp8 cache would take it several launches, where an engine has one."""
    if not (is_fp8(p) and capability(p.q) >= (8, 9) and find_spec("triton")):
        return paging.appender(p)
    from ..kernels.fp8_append import appender

    appends = paging.appends(p)
    new, scales = zip(*appends.values(), strict=True)
    return appender(paging.new_slots(p), new, [getattr(p, name) for name in appends], scales)


def with_and_without_append(
    attention: Prepare[Options], appender: Callable[[Any], Append] = stock_appender
) -> tuple[Prepare[Options], Prepare[Options]]:
    """The `prepare` of the whole job, and that of its bound, which appends before it is timed."""

    @wraps(attention)
    def whole(p: AppendingProblem, /, *args: Options.args, **options: Options.kwargs) -> Run:
        attend, append = attention(p, *args, **options), appender(p)

        def call() -> Any:
            append()
            return attend.call()

        return replace(attend, call=call)

    @wraps(attention)
    def bound(p: AppendingProblem, /, *args: Options.args, **options: Options.kwargs) -> Run:
        attend = attention(p, *args, **options)
        appender(p)()
        return attend

    return whole, bound
