"""Turns what a scenario hands over, be it numpy's or torch's, into values that JSON holds."""

import math
from collections.abc import Mapping
from typing import Any

from sweeper.contract import Work
from sweeper.errors import ConfigError, brief

_SCALARS = {type(None), bool, int, float, str}
_BYTES = ("bytes", "message_bytes", "memory")


def plain(value: Any, where: str) -> Any:
    if type(value) in _SCALARS:
        return value
    if isinstance(value, list | tuple):
        if _SCALARS.issuperset(map(type, value)):  # a plan may list millions of lengths
            return value
        items = [plain(item, where) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, Mapping):
        return {plain(key, where): plain(item, f"{where}: {key}") for key, item in value.items()}
    if hasattr(value, "tolist") and type(converted := value.tolist()) is not type(value):
        return plain(converted, where)
    if isinstance(value, int | float | str):  # such as a member of an IntEnum
        return value
    wanted = "a number, a flag, text or a list of them"
    raise ConfigError(f"{where} must be {wanted}, not {type(value).__name__} {brief(value)}")


def plain_work(work: Work) -> Work:
    fields = plain(vars(work), "Work")
    for name in ("flops", "bus_factor", *_BYTES):
        if (number := fields[name]) is not None:
            if not isinstance(number, int | float) or not 0 <= number < math.inf:
                raise ConfigError(f"Work: {name} must be a number from 0 up, not {brief(number)}")
            fields[name] = round(number) if name in _BYTES else number
    return Work(**fields)
