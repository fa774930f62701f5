"""The types of values that people type. pydantic validates them, and `read` words its errors."""

import math
import re
from collections.abc import Callable, Collection
from functools import cache, partial
from itertools import accumulate, takewhile
from typing import Annotated, Any

import pydantic
from pydantic import BeforeValidator, Field, TypeAdapter

from sweeper import units
from sweeper.contract import Param
from sweeper.errors import ConfigError, brief, unknown
from sweeper.plan import limits

QUOTED = re.compile(r""""(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'""")
_MUST_BE = {  # by the type of pydantic's error
    "greater_than_equal": "at least {ge:g}",
    "greater_than": "above {gt:g}",
    "less_than_equal": "at most {le:,}",
    "string_type": "one piece of text",
    "bool_parsing": "true or false",
    **dict.fromkeys(("float_parsing", "finite_number"), "a number"),
    **dict.fromkeys(("dict_type", "model_type"), "a mapping of keys to values"),
}


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_text(value: object) -> object:
    return str(value).lower() if isinstance(value, bool | int | float) else value


def choice(
    what: str, choices: Collection[str], value: object, where: str = "", advice: str = ""
) -> str:
    """The one of `choices` that `value` spells, in any letter case."""
    name = str(_as_text(value)).strip()
    if alike := [known for known in choices if known.lower() == name.lower()]:
        return name if name in alike else alike[0]
    raise unknown(what, name, choices, where, advice)


def one_of(*choices: str) -> BeforeValidator:
    return BeforeValidator(partial(choice, "value", choices))


Count = Annotated[int, BeforeValidator(units.parse_count)]
Size = Annotated[int, BeforeValidator(units.parse_size)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(units.without_commas)]
Flag = Annotated[bool, BeforeValidator(lambda value: str(value).strip())]
Text = Annotated[str, BeforeValidator(_as_text)]


class Section(pydantic.BaseModel, frozen=True, defer_build=True):
    """A mapping with fixed keys."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_other_keys(cls, data: object) -> object:
        if isinstance(data, dict) and (others := [k for k in data if k not in cls.model_fields]):
            raise unknown("key", others[0], cls.model_fields)
        return data


def read(kind: Any, value: object, where: str | Callable[[str], str]) -> Any:
    """`value` as the type `kind`. `where` names it, or names any dotted key within it."""
    try:
        return _adapter(kind).validate_python(value)
    except pydantic.ValidationError as errors:
        error = errors.errors()[0]
    key, details = ".".join(map(str, error["loc"])), error.get("ctx", {})
    place = where(key) if callable(where) else f"{where}: {key}".removesuffix(": ")
    problem = str(details.get("error", error["msg"]))
    if error["type"] in _MUST_BE:
        wanted = _MUST_BE[error["type"]].format(**details)
        problem = f"must be {wanted}, not {brief(error['input'])}"
    problem = problem.replace("unknown value", f"unknown {re.split('[ .]', place)[-1]}", 1)
    if problem.startswith(f"unknown {place} "):
        raise ConfigError(problem)
    raise ConfigError(f"{place}{'' if problem.startswith('must') else ':'} {problem}")


def check_nesting(text: str, where: str) -> None:
    """Before a parser, which would recurse without bound, sees `text`."""
    brackets = re.findall(r"[][{}()]", QUOTED.sub("", text))
    if max(accumulate(1 if c in "[{(" else -1 for c in brackets), default=0) > limits.NESTING:
        raise ConfigError(f"{where} is nested deeper than the limit of {limits.NESTING} levels")


def count(value: object, where: str, maximum: int = 2**53) -> int:
    return int(read(_type_of("count", 1, maximum), value, where))


def axis(param: Param, value: object, where: str) -> list[Any]:
    """The values that a parameter is to take: one, a list, or a doubling range `a..b`."""
    if value == []:
        raise ConfigError(f"{where} is an empty list")
    kind = _type_of(param.kind, param.minimum, param.maximum, tuple(param.choices))
    if param.kind == "lengths":
        nested = all(isinstance(item, list) for item in listed(value))
        return [_lengths(kind, vector, where) for vector in (listed(value) if nested else [value])]
    values = []
    for item in listed(value):
        if isinstance(item, str) and ".." in item and param.kind not in ("text", "flag"):
            first, last = (read(kind, end, where) for end in item.split("..", 1))
            values += doubling(first, last, where)
        else:
            values.append(read(kind, item, where))
    return list(dict.fromkeys(values))


def doubling(first: float, last: float, where: str) -> list[float]:
    if not 0 < first <= last:
        raise ConfigError(f"{where}: the range {first}..{last} must run upwards, from above 0")
    return list(takewhile(lambda value: value <= last, (first * 2**n for n in range(1024))))


def _lengths(kind: Any, vector: object, where: str) -> list[int]:
    if vector == []:
        raise ConfigError(f"{where} holds a batch with no request")
    requests = enumerate(listed(vector))
    return [read(kind, length, f"{where}: the length of request {i}") for i, length in requests]


@cache
def _type_of(kind: str, low: float, high: float, choices: tuple[str, ...] = ()) -> Any:
    if kind == "text":
        return Annotated[str, one_of(*choices)] if choices else Text
    if kind in ("flag", "number"):
        return Flag if kind == "flag" else Annotated[Number, Field(ge=low, le=high)]
    whole = Field(ge=math.ceil(max(low, -(2**63))), le=math.floor(min(high, 2**63)))
    return Annotated[Size if kind == "bytes" else Count, whole]


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
