"""Paged decode for libraries whose append is a launch of its own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sweeper import Run


def with_append(append: Callable[[], object], attend: Run) -> Run:
    """The whole job: both are in the timed call."""

    def call() -> Any:
        append()
        return attend.call()

    return replace(attend, call=call)


def after_append(append: Callable[[], object], attend: Run) -> Run:
    """For an entry of `kind: bound`: the append is done now, and is not timed."""
    append()
    return attend
