"""Single values as people type them. `where` names the key, and starts every complaint."""

import difflib
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from fractions import Fraction
from typing import Any

from sweeper.contract import DTYPE_SPELLINGS, Param
from sweeper.errors import ConfigError

_QUANTITY = re.compile(r"([-+]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:e[-+]?\d{1,2})?)\s*([a-z]*)")
_COUNT_UNITS = {"": 1, "k": 2**10, "ki": 2**10, "m": 2**20, "mi": 2**20}
_BYTE_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: 1024**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix in ("", "i", "ib")
}
_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
_DTYPES = DTYPE_SPELLINGS | {
    "torch.bfloat16": "bf16",
    "torch.float16": "fp16",
    "torch.float32": "fp32",
}


def brief(value: object) -> str:
    """A user's value, short enough for a one-line message."""
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= 60 else text[:57] + "..."


def unknown(what: str, name: object, known: Iterable[str]) -> ConfigError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    names = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower()[:100], names, n=1, cutoff=0.5)
    advice = f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(names)}"
    return ConfigError(f"unknown {what} {brief(name)}: {advice}")


def count(value: object, where: str, minimum: float = 1, maximum: float = 2**53) -> int:
    """A whole number, in which `k` is 1024."""
    return int(_within(_quantity(value, where, _COUNT_UNITS), where, minimum, maximum))


def size(value: object, where: str, minimum: float = 1, maximum: float = 2**53) -> int:
    """A number of bytes, in which `K`, `M` and `G` are binary."""
    if match := re.fullmatch(r"\s*([\d.]+)\s*([kmgt])b\s*", str(value), re.IGNORECASE):
        raise ConfigError(
            f"{where}: {brief(value)} may be decimal or binary: "
            f"write {match[1]}{match[2].upper()}iB, or a number of bytes"
        )
    return int(_within(_quantity(value, where, _BYTE_UNITS), where, minimum, maximum))


def number(value: object, where: str, minimum: float = 0, maximum: float = 2**53) -> float:
    _refuse_commas(value, where)
    try:
        result = float(str(value))
    except ValueError:
        result = math.nan
    if not math.isfinite(result):
        raise ConfigError(f"{where} must be a number, not {brief(value)}")
    return _within(result, where, minimum, maximum)


def positive(value: object, where: str, maximum: float = 2**53) -> float:
    result = number(value, where, -math.inf, maximum)
    if result <= 0:
        raise ConfigError(f"{where} must be above 0, not {result:g}")
    return result


def flag(value: object, where: str) -> bool:
    try:
        return _FLAGS[str(value).strip().lower()]
    except KeyError:
        raise ConfigError(f"{where} must be true or false, not {brief(value)}") from None


def text(value: object, where: str) -> str:
    if value is None or isinstance(value, list | dict):
        raise ConfigError(f"{where} must be one piece of text, not {brief(value)}")
    return str(value).lower() if isinstance(value, bool) else str(value)


def choice(value: object, where: str, choices: Collection[str]) -> str:
    """The one of `choices` that `value` spells, in any letter case."""
    name = text(value, where).strip()
    if name in choices:
        return name
    for known in choices:
        if known.lower() == name.lower():
            return known
    raise unknown(where, name, choices)


def dtype(value: object, where: str) -> str:
    return choice(_DTYPES.get(str(value).strip().lower(), value), where, ("bf16", "fp16", "fp32"))


def mapping(value: object, where: str, keys: Collection[str] | None = None) -> dict[str, Any]:
    """A mapping whose keys, if `keys` is given, are among them."""
    if not isinstance(value, Mapping):
        raise ConfigError(f"{where} must be a mapping of keys to values, not {brief(value)}")
    for key in value:
        if keys is not None and key not in keys:
            raise ConfigError(f"{where}: {unknown('key', key, keys)}")
    return dict(value)


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def sweep(param: Param, value: object, where: str) -> list[Any]:
    """The values that a parameter is to take: one, a list, or a doubling range `a..b`."""
    if value == []:
        raise ConfigError(f"{where} is an empty list")
    if param.kind == "lengths":
        nested = isinstance(value, list) and all(isinstance(item, list) for item in value)
        return [_lengths(param, vector, where) for vector in (listed(value) if nested else [value])]
    items = [one for item in listed(value) for one in _values(param, item, where)]
    return list(dict.fromkeys(items))


def _values(param: Param, value: object, where: str) -> list[Any]:
    if param.kind == "flag":
        return [flag(value, where)]
    if param.kind == "text":
        return [choice(value, where, param.choices) if param.choices else text(value, where)]
    readers: dict[str, Callable[..., float]] = {"count": count, "bytes": size, "number": number}
    ends = str(value).split("..", 1) if isinstance(value, str) else [value]
    first, *rest = (readers[param.kind](end, where, param.minimum, param.maximum) for end in ends)
    if not rest:
        return [first]
    if not 0 < first <= rest[0]:
        raise ConfigError(f"{where}: the range {brief(value)} must run upwards, from above 0")
    doubled = [first]
    while doubled[-1] * 2 <= rest[0]:
        doubled.append(doubled[-1] * 2)
    return doubled


def _lengths(param: Param, vector: object, where: str) -> list[int]:
    if vector == []:
        raise ConfigError(f"{where} holds a batch with no request")
    return [
        count(length, f"{where}: the length of request {request}", param.minimum, param.maximum)
        for request, length in enumerate(listed(vector))
    ]


def _quantity(value: object, where: str, units: Mapping[str, int]) -> int:
    if type(value) is int:
        return value
    _refuse_commas(value, where)
    spelling = re.sub(r"(?<=\d)_(?=\d)", "", str(value).strip().lower())
    if re.fullmatch(r"0\d+", spelling):
        raise ConfigError(
            f"{where}: {brief(value)} starts with a zero: write it without, "
            "and with no thousands separator"
        )
    match = _QUANTITY.fullmatch(spelling)
    if not match or match[2] not in units:
        example = "4096 or 4k" if units is _COUNT_UNITS else "65536, 64K or 64MiB"
        raise ConfigError(f"{where} must be a whole number such as {example}, not {brief(value)}")
    result = Fraction(match[1]) * units[match[2]]
    if result.denominator != 1:
        raise ConfigError(f"{where} must be a whole number, not {brief(value)}")
    return int(result)


def _refuse_commas(value: object, where: str) -> None:
    if isinstance(value, str) and re.fullmatch(r"[\w. ]+(,[\w. ]+)+", value):
        raise ConfigError(
            f"{where}: {brief(value)} is ambiguous: write a list as [{value[:60]}], "
            "or one number without a comma"
        )


def _within(value: float, where: str, minimum: float, maximum: float) -> float:
    if value < minimum:
        raise ConfigError(f"{where} must be at least {minimum:g}, not {brief(value)}")
    if value > maximum:
        raise ConfigError(f"{where} must be at most {maximum:,}, not {brief(value)}")
    return value
