"""The keys of a file in conf/model/, which `model.KEY=` also takes."""

import difflib
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from sweeper.config import values
from sweeper.config.model import ATTENTION, LATENT, LOCAL, VARIANT, LayerGroup, Model, named
from sweeper.config.values import Count, Flag, Number, Text
from sweeper.contract import GEOMETRY
from sweeper.errors import ConfigError, brief, unknown
from sweeper.plan import limits

Where = Callable[[str], str]  # names a key in an error

FIELDS = (*GEOMETRY, LATENT, "qk_rope_head_dim", "experts", "top_k")

_Tokens = Annotated[Count, Field(ge=1, le=2**31 - 1)]
_Positive = Annotated[Number, Field(gt=0)]
_Dimension = Annotated[Count, Field(ge=1, le=limits.DIMENSION)]
_TYPES: dict[str, Any] = {
    **dict.fromkeys(FIELDS, _Dimension),
    **{"window": _Tokens, "chunk": _Tokens, "softcap": _Positive, "scale": _Positive},
    "sinks": Flag,
    "left_out": Annotated[tuple[Text, ...], BeforeValidator(values.listed)],
}
_OF_A_GROUP: dict[str, Any] = {"count": _Dimension, "name": Text, "kind": Text}
_CONFIG_JSON = {  # spellings that would otherwise pass for further fields
    "sliding_window": "window",
    "attention_chunk_size": "chunk",
    "attn_logit_softcapping": "softcap",
    "num_hidden_layers": "layers",
}
_SLIP = 0.88  # the likeness of two names that differ in one letter


def read_model(name: str, keys: Mapping[str, Any], where: Where) -> Model:
    """A window or the like beside the geometry holds for each group that has none of its own."""
    fields = read_fields({key: one for key, one in keys.items() if key != "layers"}, where)
    shared = {key: fields.pop(key) for key in (*VARIANT, "left_out") if key in fields}
    return Model(name, fields, _layers(keys.get("layers"), fields, shared, where))


def read_fields(keys: Mapping[str, Any], where: Where) -> dict[str, Any]:
    fields = {}
    for key, value in keys.items():
        if key not in _TYPES:
            _refuse_slip(key, keys, where)
        if value is not None:
            fields[key] = _value(key, value, where(key))
    return fields


def other_layers(model: Model, listed: object, where: Where) -> tuple[LayerGroup, ...]:
    """For `model.layers=`. The cap, sinks and scale that all the model's layers have stay."""
    first, *others = model.attention
    if not isinstance(listed, list | dict):
        if model.layers[1:]:
            advice = "list them, as in 'model.layers=[{count:2,window:128},{count:1}]'"
            raise ConfigError(f"{where('layers')}: {model.name} has several layer groups: {advice}")
        return (replace(first, count=values.read(_Dimension, listed, where("layers"))),)
    shared = {
        key: value
        for key, value in first.variant.items()
        if key not in LOCAL and all(group.variant.get(key) == value for group in others)
    }
    left_out = tuple(one for one in first.left_out if all(one in g.left_out for g in others))
    return _layers(listed, model.geometry, shared | {"left_out": left_out}, where)


def _layers(
    listed: object, fields: Mapping[str, Any], shared: Mapping[str, Any], where: Where
) -> tuple[LayerGroup, ...]:
    """`listed` is a list of groups, the count of layers that are all alike, or None."""
    if listed is None:
        return named([_group(dict(shared))])
    if not isinstance(listed, list | dict):
        listed = {"count": values.read(_Dimension, listed, where("layers"))}
    groups = []
    for index, written in enumerate(values.listed(listed)):
        place = f"{where('layers')}[{index}]"
        keys = {k.lower(): v for k, v in values.read(dict[str, Any], written, place).items()}
        groups.append(_group({**shared, **_group_keys(keys, fields, place)}))
    if not any(group.kind == ATTENTION for group in groups):
        raise ConfigError(f"{where('layers')} lists no attention layers")
    names = [group.name for group in named(groups)]
    given = {group.name for group in groups}
    if (lost := given - {"", *names}) or len(set(names)) < len(names):
        twice = min(lost) if lost else max(names, key=names.count)
        raise ConfigError(f"{where('layers')}: two groups are named {brief(twice)}")
    return named(groups)


def _group_keys(written: dict[str, Any], fields: Mapping[str, Any], place: str) -> dict[str, Any]:
    known = {*_OF_A_GROUP, *_TYPES, *fields}
    if others := [key for key in written if key not in known]:
        advice = (
            f"a group takes {', '.join([*_OF_A_GROUP, *VARIANT])}, left_out and the model's fields"
        )
        raise unknown("key", others[0], known, place, advice)
    if written.get("count") is None:
        raise ConfigError(f"{place} needs a count: how many layers are like this")
    keys = {k: v if v is None else _value(k, v, f"{place}.{k}") for k, v in written.items()}
    for key in ("name", "kind"):
        keys[key] = text = (keys.get(key) or "").strip().lower()
        if not re.fullmatch(r"[\w-]*", text) or text in ("plain", "all"):
            wanted = "one word other than plain or all"
            raise ConfigError(f"{place}.{key} must be {wanted}, not {brief(text)}")
    return keys


def _group(keys: dict[str, Any]) -> LayerGroup:
    """A null or false undoes what the model sets for all its groups."""
    keys = {key: value for key, value in keys.items() if value is not None and value != ""}
    variant = {key: value for key in VARIANT if (value := keys.pop(key, None))}
    own = {key: keys.pop(key) for key in (*_OF_A_GROUP, "left_out") if key in keys}
    return LayerGroup(**own, geometry=keys, variant=variant)


def _value(key: str, value: object, where: str) -> Any:
    if kind := _TYPES.get(key) or _OF_A_GROUP.get(key):
        return values.read(kind, value, where)
    if isinstance(value, str):  # a further field's number may be quoted too, or be 4k
        for kind in (Count, Number):
            with suppress(ConfigError):
                return values.read(kind, value, where)
    return value


def _refuse_slip(key: str, keys: Mapping[str, Any], where: Where) -> None:
    """Any other key is a further field, so a misspelt one would be passed over in silence."""
    absent = [name for name in (*_TYPES, "layers") if name not in keys]
    close = difflib.get_close_matches(key[:100], absent, n=1, cutoff=_SLIP)
    if meant := next((name for name in (_CONFIG_JSON.get(key), *close) if name in absent), None):
        raise ConfigError(f"{where(key)} is no key of a model: did you mean '{meant}'?")
    if not re.fullmatch(r"[^\W\d]\w*", key):
        raise ConfigError(f"{where(brief(key))} cannot name a field: use letters, digits and _")
