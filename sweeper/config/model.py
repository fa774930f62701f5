"""A model: its geometry and its layer groups, and one rank's share of it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sweeper.contract import GEOMETRY
from sweeper.errors import ConfigError

ATTENTION = "attention"
HEADS = ("q_heads", "kv_heads", "head_dim", "v_head_dim")
LOCAL = ("window", "chunk")
VARIANT = (*LOCAL, "softcap", "sinks", "scale")  # these go to a scenario's parameters
LATENT = "kv_lora_rank"  # the field that marks latent attention (MLA)


@dataclass(frozen=True, kw_only=True)
class LayerGroup:
    """Layers that are alike, and what sets them apart from plain attention."""

    name: str = ""
    count: int | None = None
    kind: str = ATTENTION  # no scenario measures another kind, such as linear or mamba
    geometry: dict[str, Any] = field(default_factory=dict)  # in place of the model's
    variant: dict[str, Any] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()  # what these layers have that no key can say, such as ALiBi


@dataclass(frozen=True)
class Model:
    name: str
    geometry: dict[str, Any]  # with the further fields
    layers: tuple[LayerGroup, ...] = (LayerGroup(name="full"),)
    unfamiliar: tuple[str, ...] = ()  # keys of its config.json that may bear on attention

    @property
    def attention(self) -> list[LayerGroup]:
        return [group for group in self.layers if group.kind == ATTENTION]

    @property
    def layer_count(self) -> int | None:
        return count_layers(self.layers)

    @property
    def has_plain_form(self) -> bool:
        geometries = [self.geometry_of(group) for group in self.attention]
        return LATENT not in self.geometry and all(one == geometries[0] for one in geometries)

    def geometry_of(self, group: LayerGroup) -> dict[str, Any]:
        """It has a `v_head_dim` only if that differs from `head_dim`."""
        geometry = self.geometry | group.geometry
        if geometry.get("v_head_dim") == geometry.get("head_dim"):
            geometry.pop("v_head_dim", None)
        return geometry

    def differs(self, key: str, value: object) -> bool:
        """Whether any attention layer has another value for this field."""
        geometries = (self.geometry_of(group) for group in self.attention)
        own = (({"v_head_dim": one.get("head_dim")} | one).get(key) for one in geometries)
        return any(one != value for one in own)

    def altered(self, fields: Mapping[str, Any], layers: tuple[LayerGroup, ...] = ()) -> "Model":
        """With `fields` in all its layers, or with other `layers`. Its name says so."""
        keys = [key for key in dict.fromkeys([*GEOMETRY, *sorted(fields)]) if key in fields]
        changes = [f"{key}={fields[key]}" for key in keys]
        if layers:
            changes.append("layers=" + "+".join(f"{one.count} {one.name}" for one in layers))
        groups = tuple(
            replace(one, geometry={k: v for k, v in one.geometry.items() if k not in fields})
            for one in layers or self.layers
        )
        name = f"{self.name}[{','.join(changes)}]" if changes else self.name
        return replace(self, name=name, geometry={**self.geometry, **fields}, layers=groups)


def count_layers(groups: Iterable[LayerGroup]) -> int | None:
    counts = [group.count for group in groups]
    return None if None in counts else sum(filter(None, counts))


def named(groups: Iterable[LayerGroup]) -> tuple[LayerGroup, ...]:
    """Equal groups as one. A group with no name is called window, chunk or full."""
    alike: dict[str, list[LayerGroup]] = {}
    for group in groups:
        parts = (sorted(group.geometry.items()), sorted(group.variant.items()), group.left_out)
        alike.setdefault(repr((group.name, group.kind, parts)), []).append(group)
    merged = [replace(same[0], count=count_layers(same)) for same in alike.values()]
    names = [group.name or _default_name(group) for group in merged]
    uses, seen = Counter(names), Counter[str]()
    for index, name in enumerate(names):
        seen[name] += 1
        unique = f"{name}_{seen[name]}" if uses[name] > 1 else name
        merged[index] = replace(merged[index], name=unique)
    return tuple(merged)


def _default_name(group: LayerGroup) -> str:
    if group.kind != ATTENTION:
        return group.kind
    return next((key for key in LOCAL if key in group.variant), "full")


def one_rank(geometry: dict[str, Any], tp: int, name: str) -> dict[str, Any]:
    """`geometry` as one of `tp` tensor-parallel ranks of the model `name` has it."""
    if "q_heads" not in geometry:
        return geometry
    q_heads, kv_heads = geometry["q_heads"], geometry.get("kv_heads", 1)
    if q_heads % kv_heads:
        both = f"model.q_heads={q_heads} is no multiple of model.kv_heads={kv_heads}"
        raise ConfigError(f"{both} ({name})")
    if q_heads % tp or max(kv_heads, tp) % min(kv_heads, tp):
        also = f" and {kv_heads} KV heads" * ("kv_heads" in geometry)
        raise ConfigError(
            f"tp={tp} does not split the {q_heads} query heads{also} of {name} evenly"
        )
    split = {"q_heads": q_heads // tp, "kv_heads": max(kv_heads // tp, 1)}
    return {key: split.get(key, value) for key, value in geometry.items()}
