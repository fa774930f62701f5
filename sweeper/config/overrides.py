"""`key=value` words: from the spellings that people type to Hydra's grammar, and to values."""

import os
import re
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from sweeper.config.catalog import Catalog
from sweeper.config.folders import GROUPS
from sweeper.config.origins import PARAMS, check_supported
from sweeper.config.settings import FILE_KEYS
from sweeper.config.values import QUOTED, check_nesting, listed
from sweeper.errors import ConfigError, brief
from sweeper.masking import is_secret
from sweeper.plan import limits

_QUOTES = ("'", '"')
_HYDRA = ("hydra.", "hydra/")
_PATHS = {"hf_config", "trace"}
# These take no list, and are never swept.
_VERBATIM = {"out", "trace_column", "trace_output_column", "label", "rdzv_endpoint", "baseline"}
_GLOB = "glob("
_FILE_TARGET = re.compile(r"(?<![^\[{,:])[^\[\]{},:]+\.py:\w+")  # as one item of a value


@dataclass(frozen=True)
class Override:
    key: str
    prefix: str  # none, `+` or `++`: what Hydra needs for this key
    text: str  # the value, in Hydra's grammar
    values: list[Any]  # several for a sweep
    is_group: bool

    @property
    def is_glob(self) -> bool:
        return self.is_group and self.text.startswith(_GLOB)

    @property
    def holds_secret(self) -> bool:
        return any(is_secret_key(self.key, value) for value in self.values)

    def word(self, text: str | None = None) -> str:
        return f"{self.prefix}{self.key}={self.text if text is None else text}"

    def is_open(self, chosen: Container[str]) -> bool:
        """Whether it is a group that is still to be composed. The model never is."""
        return self.is_group and self.key != "model" and self.key not in chosen

    def words(self) -> list[str]:
        """A word for each of a group's names."""
        return [self.word(literal(name)) for name in self.values]


class Words(NamedTuple):
    hydra: list[str]  # those that configure Hydra itself
    deletions: dict[str, str]  # `~key` words, by their keys
    given: dict[str, Override]


def respell(typed: Sequence[str]) -> list[str]:
    """Words as people type them, in Hydra's grammar."""
    for word in typed:
        if "@" in key_of(word):
            raise ConfigError(f"{key_of(word)} is not supported: a group has one place, without @")
        if not re.match(r"~\w[\w./]*$|[~+]*\s*\w[\w./+]*\s*=", word):
            advice = "a space ends a value: batch=[1,8]"
            raise ConfigError(f"{brief(word)} is not key=value, nor a command: {advice}")
    words: dict[str, str] = {}
    for word in typed:
        key, (_, equals, text) = key_of(word), word.partition("=")
        if key.startswith(PARAMS) and equals:  # Hydra sweeps none of its own keys: 1,8 is text
            key = PARAMS + key_of(word.lstrip("+")[len(PARAMS) :])
            word = f"++{key}={text if text.startswith(_QUOTES) else literal(text)}"
        if key.startswith(_HYDRA):
            check_supported(key, text)
            word = word.lstrip("+") if "/" in key else word  # Hydra's groups are all chosen already
            words |= {} if key == "hydra.mode" else {key: word}  # every sweep is a multirun
        elif word.startswith("~"):
            words[f"~{key}"] = f"~{key}{equals}{text}"
        else:
            word = f"{'+' * word.startswith('+')}{key}={_respell_value(key, text)}"
            if words.setdefault(key, word).lstrip("+") != word.lstrip("+"):
                advice = f"give it once, or sweep it as {key}=a,b"
                if ":" in text:
                    advice = f"a shell splits {{a:1,b:2}}, so quote the word: '{key}=[{{...}}]'"
                raise ConfigError(f"{key} is given twice: {advice}")
    return list(words.values())


def read_words(words: Sequence[str], catalog: Catalog) -> Words:
    """Words in Hydra's grammar. Of two for one key, the later counts."""
    hydra = [word for word in words if key_of(word).startswith(_HYDRA)]
    deletions = {key_of(word): word for word in words if word[0] == "~" and word not in hydra}
    given = {key_of(word): word for word in words if word[0] != "~" and word not in hydra}
    return Words(hydra, deletions, {key: read(word, catalog) for key, word in given.items()})


def key_of(word: str) -> str:
    """In lower case, but for the name of a variable or an option."""
    head, dot, tail = word.partition("=")[0].lstrip("+~").strip().partition(".")
    return head.lower() + dot + (tail if head.lower() in ("env", "options") else tail.lower())


def is_secret_key(key: str, value: object) -> bool:
    return key.startswith("env.") and is_secret(key.removeprefix("env."), value)


def read(word: str, catalog: Catalog) -> Override:
    key, text = key_of(word), word.partition("=")[2]
    is_group = key in GROUPS or (key not in FILE_KEYS and bool(catalog.names(key)))
    values = _values(key, text, catalog.globbed(key) if is_group else [])
    if not is_group or isinstance(values[0], dict):
        return Override(key, "++", text, values, is_group=False)
    names = dict.fromkeys(catalog.choose(key, name) for one in values for name in listed(one))
    if not names:
        raise ConfigError(f"{key} is an empty list")
    appended = key not in catalog.primary_groups and (key in GROUPS or word.startswith("+"))
    spelled = text if text.startswith(_GLOB) else ",".join(map(literal, names))
    return Override(key, "+" * appended, spelled, [*names], is_group=True)


def literal(value: Any) -> str:
    """`value` in Hydra's grammar."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(literal, value)) + "]"
    if not isinstance(value, str):
        return "null" if value is None else repr(value).lower()
    plain = re.fullmatch(r"([A-Za-z/]|\.+/)[\w./:-]*", value, re.ASCII)
    if plain and value.lower() not in ("null", "true", "false", "inf", "nan"):
        return value
    return quoted(value)


def quoted(text: str) -> str:
    return QuotedString(text, Quote.double).with_quotes()


def escaped(text: str) -> str:
    """`text`, written so that OmegaConf takes no part of it for an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _respell_value(key: str, text: str) -> str:
    """Quote what Hydra's grammar would refuse or change. Text in quotes holds no interpolation."""
    if not text and key in _VERBATIM | _PATHS:  # as an unset shell variable leaves it
        raise ConfigError(f"{key}= has no value")
    if text != "null" and not text.startswith(_QUOTES):
        if key in _VERBATIM or (key in _PATHS and os.path.exists(text)):  # noqa: PTH110
            text = literal(text)
        elif key.startswith("env.") and text.startswith("[") and "," in text:
            raise ConfigError(f"{key}: sweep it as a,b, or keep a comma in it as '{key}=\"a,b\"'")
        elif _is_plain_text(key, text):
            text = ",".join(map(literal, text.split(",")))  # the grammar would turn 1.10 into 1.1
        elif key == "backends" and not set(text) & set(_QUOTES):  # a path may hold any sign
            text = _FILE_TARGET.sub(lambda target: literal(target[0].strip()), text)
    text = QUOTED.sub(lambda match: escaped(match[0]), text)
    if key in ("backends", "shapes") and re.fullmatch(r"\{[^{}]*(\{.*\}[^{}]*)*\}", text):
        return f"[{text}]"  # Hydra cannot put a mapping in a list's place
    return text


def _is_plain_text(key: str, text: str) -> bool:
    if key in (*_PATHS, "only"):
        with suppress(ConfigError):
            return not _values(key, text, [])
        return True
    return is_secret_key(key, text) or (key.startswith("env.") and not re.match(r"\w+\(", text))


def _values(key: str, text: str, names: list[str]) -> list[Any]:
    check_nesting(text, key)
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
    except (HydraException, ValueError) as error:
        raise ConfigError(
            f"cannot read the value of {key}, {brief(text)}. A list is [a,b] with no space outside "
            "quotes, and text with signs needs quotes that the shell leaves: 'key=\"a (b)\"'"
        ) from error
    value = override.value()
    if isinstance(value, Glob):
        if not value.filter(names):
            known = ", ".join(names) or f"globs are for {', '.join(GROUPS)}"
            raise ConfigError(f"{key}=glob(...) matches nothing: {known}")
        return value.filter(names)
    if not override.is_sweep_override():
        return [value]
    if not override.is_discrete_sweep():
        raise ConfigError(f"{key}={text} is not a list of values: use a,b or a..b or range(a,b)")
    if isinstance(value, RangeSweep):
        steps = ((value.stop or 0) - (value.start or 0)) / value.step if value.step else 0
        if not 0 < steps <= limits.POINTS:
            raise ConfigError(f"{key}={text} must hold from 1 to {limits.POINTS:,} values")
    return list(override.sweep_iterator(_unquoted))


def _unquoted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unquoted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_unquoted(item) for item in value]
    return value.text if isinstance(value, QuotedString) else value
