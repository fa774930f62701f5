"""The keywords of `sweeper.run`, as the words of a command line."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from sweeper.config.functions import Functions, name_of
from sweeper.config.origins import flatten
from sweeper.config.overrides import literal, quoted
from sweeper.dtypes import dtype_name
from sweeper.plan.plain import plain

# A command line sweeps these only as a,b. Every other key that can be swept also takes a list.
_WITHOUT_LISTS = ("hf_config", "trace", "preset", "env")


def as_words(keywords: Mapping[str, Any], functions: Functions) -> Iterator[str]:
    """A dict under `timing`, `env`, `options`, `model` or `hydra` gives its dotted keys."""
    for key, value in flatten(dict(keywords)):
        if key == "backends":
            listed = value if isinstance(value, list | tuple) else [value]
            value = [_backend(one, functions) for one in listed]
        elif key == "baseline" and callable(value):
            value = name_of(value)
        value = plain(_spelled(value), key)
        if isinstance(value, list) and key.partition(".")[0] in _WITHOUT_LISTS:
            yield f"{key}={','.join(quoted(str(one)) for one in value)}"
        else:
            yield f"{key}={literal(value)}"


def _backend(given: object, functions: Functions) -> object:
    entry = {"prepare": given} if callable(given) else given
    if isinstance(entry, Mapping) and callable(function := entry.get("prepare")):
        return {"name": name_of(function), **entry, "prepare": functions.target(function)}
    return entry


def _spelled(value: object) -> object:
    """Paths, ranges and torch's dtypes, at any depth, as the text and lists that they mean."""
    if isinstance(value, Mapping):
        return {key: _spelled(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [*map(_spelled, value)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return dtype_name(value) if repr(type(value)) == "<class 'torch.dtype'>" else value
