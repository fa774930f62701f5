"""A strict YAML reader: what could be misread is refused, with the line and the fix."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from sweeper.config.values import listed
from sweeper.errors import ConfigError, brief
from sweeper.plan import limits
from sweeper.text import read_text

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CASE_MATTERS_UNDER = {"env", "options", "exact_options", "grid", "hydra"}
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_PACKAGE = re.compile(r"(?:\s*#.*\n)*?\s*#\s*@package\s+(\S+)")
_LIKELY_CAUSES = {
    r"^ *\t": "a tab indents this line: use spaces",
    "(^ *|[:-])\N{NO-BREAK SPACE}": "a no-break space is no space to YAML: retype it",
    "^```": "a Markdown code fence is no YAML: delete the lines with ```",
}


def read_yaml(path: Path) -> tuple[dict[str, Any], str | None]:
    """The mapping in `path`, with its keys in lower case, and its `# @package` header."""
    text = read_text(path, limits.YAML_SIZE)
    header = _PACKAGE.match(text[:512])
    return dict(_parse(text, path)), header[1] if header else None


@lru_cache(maxsize=128)  # Hydra asks for a file several times in each composition
def _parse(text: str, path: Path) -> dict[str, Any]:
    try:
        _check_size(text, path)
        root = yaml.compose(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = f"not valid YAML: {error.context or ''} {error.problem}"
        for pattern, advice in _LIKELY_CAUSES.items():
            if match := re.search(pattern, text, re.MULTILINE):
                line, problem = text.count("\n", 0, match.end()) + 1, advice
        raise ConfigError(f"{path}, line {line}: {problem}") from error
    except yaml.YAMLError as error:
        raise ConfigError(f"{path} is not YAML: {str(error).splitlines()[0]}") from error
    if not isinstance(root, yaml.MappingNode):
        raise ConfigError(f"{path} must hold `key: value` lines" if root else f"{path} is empty")
    return dict(_build(root, path, fold_case=True))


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
        if values > (most := limits.YAML_VALUES):
            raise ConfigError(f"{path}, with its aliases, is over the limit of {most:,} values")


def _build(node: yaml.Node, path: Path, fold_case: bool) -> Any:
    """Plain scalars follow JSON rather than YAML 1.1, in which `010` is 8 and `no` is false."""
    if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
        raise _error(path, node, f"the tag {brief(node.tag)} is not supported")
    if isinstance(node, yaml.SequenceNode):
        return [_build(item, path, fold_case) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return _mapping(node, path, fold_case)
    if getattr(node, "style", None):  # it is quoted
        return node.value
    if re.fullmatch(r"[-+]?(0|[1-9]\d{0,30})", node.value):
        return int(node.value)
    is_float = re.fullmatch(r"[-+]?(\d*\.\d+|\d+\.?(?=[eE]))([eE][-+]?\d+)?", node.value)
    return float(node.value) if is_float else _WORDS.get(node.value.lower(), node.value)


def _mapping(node: yaml.MappingNode, path: Path, fold_case: bool) -> dict[str, Any]:
    written: dict[str, Any] = {}
    for key_node, value_node in node.value:
        if not isinstance(key_node, yaml.ScalarNode):
            raise _error(path, key_node, "a key must be a name")
        key = key_node.value.strip().lower() if fold_case else key_node.value
        value = _build(value_node, path, fold_case and key not in _CASE_MATTERS_UNDER)
        if key == "<<":
            value = written.pop(key, []) + listed(value)
            if not all(isinstance(other, dict) for other in value):
                raise _error(path, key_node, f"<< merges mappings, not {brief(value)}")
        if key in written:
            raise _error(path, key_node, f"the key '{key}' is repeated: keep one of them")
        if value is None and ":" in key:
            raise _error(path, key_node, f"put a space after the colon in {brief(key)}")
        if value is None and key[:1].isdigit():
            advice = "write a list as [1, 8], and a number without a comma"
            raise _error(path, key_node, f"{brief(key)} stands alone after a comma: {advice}")
        written[key] = value
    layers = [*reversed(written.pop("<<", [])), written]
    return {key: value for layer in layers for key, value in layer.items()}


def _error(path: Path, node: yaml.Node, problem: str) -> ConfigError:
    return ConfigError(f"{path}, line {node.start_mark.line + 1}: {problem}")
