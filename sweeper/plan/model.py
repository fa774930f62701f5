"""A job's model: its geometry from conf/model or a config.json, and one rank's share of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeper.errors import ConfigError
from sweeper.plan import values
from sweeper.plan.yaml_file import read_yaml

GEOMETRY = ("q_heads", "kv_heads", "head_dim", "hidden")
_MOST = 2**20  # of any of them


@dataclass(frozen=True)
class Model:
    name: str
    geometry: dict[str, int]
    notes: tuple[str, ...] = ()


def read_geometry(keys: Mapping[str, Any], where: str) -> dict[str, int]:
    return {
        key: values.count(keys[key], f"{where}{key}", maximum=_MOST)
        for key in GEOMETRY
        if keys.get(key) is not None
    }


def read_model(path: Path) -> Model:
    keys = values.mapping(read_yaml(path), str(path), (*GEOMETRY, "name"))
    return Model(str(keys.get("name") or path.stem), read_geometry(keys, f"{path}: "))


def alter(model: Model, keys: Mapping[str, int]) -> Model:
    changed = {key: value for key, value in keys.items() if model.geometry.get(key) != value}
    return Model(altered_name(model.name, changed), model.geometry | changed, model.notes)


def one_rank(model: Model, used: tuple[str, ...], tp: int) -> dict[str, int]:
    """The `used` fields of the geometry, as one of `tp` tensor-parallel ranks has them."""
    for key in used:
        if key not in model.geometry:
            raise ConfigError(f"model {model.name} has no {key}: give model.{key}=")
    geometry = {key: model.geometry[key] for key in used}
    if "q_heads" not in geometry or "kv_heads" not in geometry:
        return geometry
    q_heads, kv_heads = geometry["q_heads"], geometry["kv_heads"]
    if q_heads % kv_heads:
        raise ConfigError(
            f"model.q_heads={q_heads} is no multiple of model.kv_heads={kv_heads} ({model.name})"
        )
    if q_heads % tp or max(kv_heads, tp) % min(kv_heads, tp):
        raise ConfigError(
            f"tp={tp} does not split the {q_heads} query heads and {kv_heads} KV heads "
            f"of {model.name} evenly"
        )
    return geometry | {"q_heads": q_heads // tp, "kv_heads": max(kv_heads // tp, 1)}


def altered_name(name: str, changed: Mapping[str, int]) -> str:
    keys = ",".join(f"{key}={changed[key]}" for key in GEOMETRY if key in changed)
    return f"{name}[{keys}]" if keys else name
