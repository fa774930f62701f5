"""The words of a command line, read with Hydra's grammar, and values written back in it."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from sweeper.errors import ConfigError
from sweeper.plan import limits
from sweeper.plan.values import brief

_PATHS = {"hf_config", "trace"}
_VERBATIM = {"out", "trace_column", "label", "rdzv_endpoint"}  # never a list or a sweep
_FILE_TARGET = re.compile(r"(?<![^\[{,:])[^\[\]{},:]+\.py:\w+")  # as one item of a value


@dataclass
class Overrides:
    """`axes` holds the values of each key: several for a sweep, or a Glob of a group's names."""

    axes: dict[str, list[Any] | Glob] = field(default_factory=dict)
    hydra: list[str] = field(default_factory=list)  # the words that configure Hydra itself
    config_dir: str | None = None
    show_config: bool = False


def parse(words: Sequence[str]) -> Overrides:
    result = Overrides()
    texts: dict[str, str] = {}
    rest = iter(words)
    for word in rest:
        option, equals, text = word.partition("=")
        key = option.lstrip("+").strip()
        if word in ("-m", "--multirun"):
            continue
        if option in ("-cd", "--config-dir"):
            result.config_dir = text or next(rest, "")
        elif option in ("-c", "--cfg"):
            result.show_config = True
            if (text or next(rest, "job")) != "job":
                raise ConfigError("--cfg shows only the job's config: write --cfg job")
        elif not equals or not re.fullmatch(r"\w[\w./]*", key):
            advice = "see --help" if word.startswith("-") else "a space ends a value: batch=[1,8]"
            raise ConfigError(f"{brief(word)} is not key=value, nor a command: {advice}")
        elif key.startswith(("hydra.launcher.", "hydra/launcher")) or key == "hydra.mode":
            result.hydra.append(word)
        elif key.startswith(("hydra.", "hydra/")):
            raise ConfigError(
                f"{key} is not used: out= names the run's folder, and env.NAME= sets a variable"
            )
        elif not text and key in _VERBATIM | _PATHS:  # as an unset shell variable leaves it
            raise ConfigError(f"{key}= has no value")
        else:
            head, dot, tail = key.partition(".")
            key = f"env.{tail}" if head.lower() == "env" and dot else key.lower()
            if texts.setdefault(key, text) != text:
                advice = f"give it once, or sweep it as {key}=a,b"
                if ":" in text:
                    advice = f"a shell splits {{a:1,b:2}}, so quote the word: '{key}=[{{...}}]'"
                raise ConfigError(f"{key} is given twice: {advice}")
    result.axes = {key: _axis(key, text) for key, text in texts.items()}
    return result


def literal(value: Any) -> str:
    """`value` as `parse` reads it back."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(literal, value)) + "]"
    if not isinstance(value, str):
        return "null" if value is None else repr(value).lower()
    plain = re.fullmatch(r"([A-Za-z/]|\.+/)[\w./:-]*", value, re.ASCII)
    if plain and value.lower() not in ("null", "true", "false", "inf", "nan"):
        return value
    return QuotedString(value, Quote.double).with_quotes()


def _axis(key: str, text: str) -> list[Any] | Glob:
    quoted = text[:1] in ("'", '"')
    if text == "null":
        return [None]
    if not quoted and (key in _VERBATIM or (key in _PATHS and Path(text[:255]).exists())):
        return [text]
    if not quoted and key.startswith("env.") and not re.match(r"\w+\(", text):
        if text.startswith("[") and "," in text:
            raise ConfigError(f"{key}: sweep it as a,b, or keep a comma in it as '{key}=\"a,b\"'")
        return text.split(",")  # as typed: the grammar would turn 1.10 into 1.1
    depths = itertools.accumulate((char in "[{(") - (char in "]})") for char in text)
    if max(depths, default=0) > limits.NESTING:
        raise ConfigError(f"{key} is nested deeper than the limit of {limits.NESTING} levels")
    if key in ("backends", "baseline") and not set(text) & set("'\""):  # paths may hold any sign
        text = _FILE_TARGET.sub(lambda target: literal(target[0].strip()), text)
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
    except (HydraException, ValueError) as error:
        if key in _PATHS or key == "only":
            return text.split(",")
        raise ConfigError(
            f"cannot read the value of {key}, {brief(text)}. A list is [a,b] with no space outside "
            "quotes, and text with signs needs quotes that the shell leaves: 'key=\"a (b)\"'"
        ) from error
    value = override._value
    if isinstance(value, Glob):
        return value
    if not override.is_sweep_override():
        return [override.value()]
    if not override.is_discrete_sweep():
        raise ConfigError(f"{key}={text} is not a list of values: use a,b or a..b or range(a,b)")
    if isinstance(value, RangeSweep):
        steps = ((value.stop or 0) - (value.start or 0)) / value.step if value.step else 0
        if not 0 < steps <= limits.POINTS:
            raise ConfigError(f"{key}={text} must hold from 1 to {limits.POINTS:,} values")
        return list(value.range())
    return [override._convert_value(item) for item in override.sweep_iterator()]
