"""A strict YAML reader: what could be misread is refused, with the line and the fix."""

import re
from pathlib import Path
from typing import Any

import yaml

from sweeper.errors import ConfigError
from sweeper.plan import limits
from sweeper.plan.text import read_text
from sweeper.plan.values import brief

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CASE_MATTERS_UNDER = {"env", "options", "exact_options", "hydra"}
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping in `path`, with its keys in lower case.

    Plain scalars follow JSON rather than YAML 1.1, in which `010` is 8 and `no` is false.
    """
    text = read_text(path, limits.YAML_SIZE)
    try:
        _check_size(text, path)
        root = yaml.compose(text, _Loader)
    except yaml.YAMLError as error:
        raise _syntax_error(error, text, path) from error
    if root is None:
        raise ConfigError(f"{path} is empty")
    result = _build(root, path, fold_case=True)
    if not isinstance(result, dict):
        raise ConfigError(f"{path} must hold `key: value` lines, not {brief(result)}")
    return result


def _check_size(text: str, path: Path) -> None:
    """Count values and depth on the stream of events, before any alias is followed."""
    values = 0
    anchors: dict[str | None, tuple[int, int]] = {}  # the values and the depth that each holds
    stack: list[tuple[str | None, int]] = []  # open collections: anchor, values before it
    deepest = [0]  # within each open collection
    for event in yaml.parse(text, _Loader):
        held, depth = 1, 0
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append((event.anchor, values))
            deepest.append(0)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = stack.pop()
            held, depth = 0, deepest.pop() + 1
            anchors[anchor] = (values - before, depth)
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in stack):
                raise ConfigError(f"{path}: the alias *{event.anchor} holds itself")
            held, depth = anchors.get(event.anchor, (1, 0))
        values += held
        deepest[-1] = max(deepest[-1], depth)
        if len(stack) + depth > limits.NESTING:
            raise ConfigError(f"{path} is nested deeper than the limit of {limits.NESTING} levels")
        if values > limits.YAML_VALUES:
            raise ConfigError(
                f"{path} is over the limit of {limits.YAML_VALUES:,} values, aliases included"
            )


def _build(node: yaml.Node, path: Path, fold_case: bool) -> Any:
    if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
        raise ConfigError(f"{_at(node, path)}: the tag {brief(node.tag)} is not supported")
    if isinstance(node, yaml.SequenceNode):
        return [_build(item, path, fold_case) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return _mapping(node, path, fold_case)
    assert isinstance(node, yaml.ScalarNode)
    return node.value if node.style else _scalar(node.value)


def _scalar(text: str) -> Any:
    if re.fullmatch(r"[-+]?(0|[1-9]\d{0,30})", text):
        return int(text)
    if re.fullmatch(r"[-+]?(\d*\.\d+|\d+\.?(?=[eE]))([eE][-+]?\d+)?", text):
        return float(text)
    return _WORDS.get(text.lower(), text)


def _mapping(node: yaml.MappingNode, path: Path, fold_case: bool) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    written: dict[str, Any] = {}
    for key_node, value_node in node.value:
        where = _at(key_node, path)
        if not isinstance(key_node, yaml.ScalarNode):
            raise ConfigError(f"{where}: a key must be a name")
        key = key_node.value.strip().lower() if fold_case else key_node.value
        value = _build(value_node, path, fold_case and key not in _CASE_MATTERS_UNDER)
        if key == "<<":
            for other in value if isinstance(value, list) else [value]:
                if not isinstance(other, dict):
                    raise ConfigError(f"{where}: << merges mappings, not {brief(other)}")
                merged = other | merged
        elif key in written:
            raise ConfigError(f"{where}: the key '{key}' is repeated: keep one of them")
        elif value is None and ":" in key:
            raise ConfigError(f"{where}: put a space after the colon in {brief(key)}")
        elif value is None and key[:1].isdigit():
            raise ConfigError(
                f"{where}: {brief(key)} stands alone after a comma: "
                "write a list as [1, 8], and a number without a comma"
            )
        else:
            written[key] = value
    return merged | written


def _at(node: yaml.Node, path: Path) -> str:
    return f"{path}, line {node.start_mark.line + 1}"


def _syntax_error(error: yaml.YAMLError, text: str, path: Path) -> ConfigError:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return ConfigError(f"{path} is not YAML: {str(error).splitlines()[0]}")
    index = error.problem_mark.line
    if re.match(r" *\t", "".join(text.split("\n")[index : index + 1])):
        return ConfigError(f"{path}, line {index + 1}: a tab indents this line: use spaces")
    if match := re.search("[:-]\N{NO-BREAK SPACE}|^ *\N{NO-BREAK SPACE}", text, re.MULTILINE):
        line = text.count("\n", 0, match.end()) + 1
        return ConfigError(f"{path}, line {line}: a no-break space is no space to YAML: retype it")
    problem = " ".join(filter(None, [error.context, error.problem]))
    return ConfigError(f"{path}, line {index + 1}: not valid YAML: {problem}")
