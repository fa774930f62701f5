"""A job's model: its geometry from conf/model or a config.json, and one rank's share of it."""

from collections.abc import Mapping
from dataclasses import dataclass

from sweeper.config.settings import GEOMETRY
from sweeper.errors import ConfigError


@dataclass(frozen=True)
class Model:
    name: str
    geometry: dict[str, int]
    notes: tuple[str, ...] = ()

    def altered(self, fields: Mapping[str, int]) -> "Model":
        """With `fields` in its geometry, and in its name."""
        keys = ",".join(f"{key}={fields[key]}" for key in GEOMETRY if key in fields)
        name = f"{self.name}[{keys}]" if keys else self.name
        return Model(name, {**self.geometry, **fields}, self.notes)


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
        both = f"model.q_heads={q_heads} is no multiple of model.kv_heads={kv_heads}"
        raise ConfigError(f"{both} ({model.name})")
    if q_heads % tp or max(kv_heads, tp) % min(kv_heads, tp):
        heads = f"the {q_heads} query heads and {kv_heads} KV heads of {model.name}"
        raise ConfigError(f"tp={tp} does not split {heads} evenly")
    return geometry | {"q_heads": q_heads // tp, "kv_heads": max(kv_heads // tp, 1)}
