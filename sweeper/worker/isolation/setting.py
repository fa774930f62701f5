"""One piece of global state, as a pair of functions."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple


class Setting(NamedTuple):
    get: Callable[[], Any]  # returns a value that later changes leave alone
    set: Callable[[Any], object]


def attributes(owner: object, *names: str) -> list[Setting]:
    return [Setting(partial(getattr, owner, name), partial(setattr, owner, name)) for name in names]
