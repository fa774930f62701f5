"""Counts, sizes and versions, as people type and read them. `k` is 1024, as in nccl-tests."""

import re
from fractions import Fraction

from sweeper.errors import brief

_QUANTITY = re.compile(r"([-+]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:e[-+]?\d{1,2})?)\s*([a-z]*)")
_COUNTS = {"": 1, "k": 2**10, "ki": 2**10, "m": 2**20, "mi": 2**20}
_BINARY = {"TiB": 2**40, "GiB": 2**30, "MiB": 2**20, "KiB": 2**10}
_BYTES = {name[:end].lower(): unit for name, unit in _BINARY.items() for end in (1, 2, 3)}
_BYTES |= {"": 1, "b": 1}


def parse_count(value: object) -> int:
    return _parse(value, _COUNTS, "4096 or 4k")


def parse_size(value: object) -> int:
    if match := re.fullmatch(r"\s*([\d.]+)\s*([kmgt])b\s*", str(value), re.IGNORECASE):
        advice = f"write {match[1]}{match[2].upper()}iB, or a number of bytes"
        raise ValueError(f"{brief(value)} may be decimal or binary: {advice}")
    return _parse(value, _BYTES, "65536, 64K or 64MiB")


def format_size(size: int, rounded: bool = False) -> str:
    """In the largest unit that loses nothing, or if `rounded` in the largest that it fills."""
    for name, unit in _BINARY.items():
        if size >= unit and (rounded or size * 4 % unit == 0):
            return f"{size / unit:,.1f} {name}" if rounded else f"{size / unit:g} {name}"
    return f"{size} B"


def format_version(code: int) -> str:
    """NCCL and cuDNN both give 2.27.5 as 22705."""
    return f"{code // 10000}.{code // 100 % 100}.{code % 100}"


def without_commas(value: object) -> str:
    if isinstance(value, str) and re.fullmatch(r"[\w. ]+(,[\w. ]+)+", value):
        advice = f"write a list as [{value[:60]}], or one number without a comma"
        raise ValueError(f"{brief(value)} is ambiguous: {advice}")
    return str(value).strip().lower()


def _parse(value: object, units: dict[str, int], example: str) -> int:
    if type(value) is int:
        return value
    spelling = re.sub(r"(?<=\d)_(?=\d)", "", without_commas(value))
    if re.fullmatch(r"0\d+", spelling):
        advice = "write it without, and with no thousands separator"
        raise ValueError(f"{brief(value)} starts with a zero: {advice}")
    match = _QUANTITY.fullmatch(spelling)
    if not match or match[2] not in units or (Fraction(match[1]) * units[match[2]]) % 1:
        raise ValueError(f"must be a whole number such as {example}, not {brief(value)}")
    return int(Fraction(match[1]) * units[match[2]])
