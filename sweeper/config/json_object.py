"""JSON objects from files that people edit: keys in any letter case, and perhaps repeated."""

import json
from typing import Any

from sweeper.config.values import check_nesting
from sweeper.errors import ConfigError

_REPEATED = object()  # stands for a key that was given two values


def parse_object(text: str, where: str, line: int = 1) -> dict[str, Any]:
    """The object in `text`, which starts on `line` of the file `where`."""
    check_nesting(text, f"{where}, line {line}")
    try:
        content = json.loads(text, object_pairs_hook=_merged)
    except json.JSONDecodeError as error:
        place = f"line {line + error.lineno - 1}, column {error.colno}"
        raise ConfigError(f"{where}, {place}: not valid JSON: {_cause(error)}") from error
    except ValueError as error:
        raise ConfigError(f"{where}, line {line}: a number has too many digits") from error
    if not isinstance(content, dict):
        raise ConfigError(f"{where}, line {line}: expected a JSON object, in curly brackets")
    return content


def _cause(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if after.startswith("```"):
        return "delete the lines with ```, which are Markdown's"
    if before.endswith(",") and after.startswith(("}", "]")):
        return "delete the comma before this bracket"
    return error.msg if error.doc.strip() else "it is empty"


def once(content: Any, where: str) -> Any:
    """A repeated key matters only when it is read."""
    if content is _REPEATED:
        raise ConfigError(f"{where} is given twice, with different values: keep one")
    return content


def _merged(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for key, content in ((spelling.strip().lower(), content) for spelling, content in pairs):
        merged[key] = content if key not in merged or merged[key] == content else _REPEATED
    return merged
