"""JSON objects from files that people edit: keys in any letter case, and perhaps repeated."""

import json
from dataclasses import dataclass
from typing import Any

from sweeper.errors import ConfigError
from sweeper.plan import limits


@dataclass(frozen=True)
class _Repeated:
    """Stands for a key that was given two values. It matters only if that key is read."""


def parse_object(text: str, where: str, line: int = 1) -> dict[str, Any]:
    """The object in `text`, which starts on `line` of the file `where`."""
    too_deep = ConfigError(
        f"{where}, line {line}: nested over the limit of {limits.NESTING} levels"
    )
    try:
        content = json.loads(text, object_pairs_hook=_merged)
    except json.JSONDecodeError as error:
        place = f"line {line + error.lineno - 1}, column {error.colno}"
        raise ConfigError(f"{where}, {place}: not valid JSON: {error.msg}") from error
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise ConfigError(f"{where}, line {line}: a number has too many digits") from error
    if not isinstance(content, dict):
        raise ConfigError(f"{where}, line {line}: expected a JSON object, in curly brackets")
    level: list[Any] = [content]
    for _ in range(limits.NESTING):
        children = (item.values() if isinstance(item, dict) else item for item in level)
        level = [child for items in children for child in items if isinstance(child, dict | list)]
    if level:
        raise too_deep
    return content


def once(content: Any, where: str) -> Any:
    """`content`, unless its key was given twice with different values."""
    if isinstance(content, _Repeated):
        raise ConfigError(f"{where} is given twice, with different values: keep one")
    return content


def _merged(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for spelling, content in pairs:
        key = spelling.strip().lower()
        merged[key] = content if merged.get(key, content) == content else _Repeated()
    return merged
