"""Says what a row leaves out of its model, and how to include it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sweeper.config.combinations import Combination
from sweeper.config.model import ATTENTION, LATENT, LOCAL, VARIANT, LayerGroup, Model, count_layers
from sweeper.config.overrides import literal

_WORDS = {
    "window": "a window of {} keys",
    "chunk": "chunks of {} keys",
    "softcap": "a soft cap of {:g}",
    "sinks": "sinks",
    "scale": "a scale of {:.4g}",
}
_NO_WAY = "no scenario measures that"
_MOST_KEYS = 12

Omission = tuple[str, str]  # what is left out, and why or how to include it


@dataclass
class LeftOut:
    model: Model
    combination: Combination
    _said: dict[str, list[str]] = field(default_factory=dict)  # a plan has up to a million rows

    def __call__(self, names: Sequence[str], given: Mapping[str, Any]) -> list[str]:
        """For a row of the groups `names`, or a plain one, whose parameters were `given`."""
        variant = {key: given[key] for key in VARIANT if key in given}
        if (key := repr((names, variant))) not in self._said:
            by_advice: dict[str, list[str]] = {}
            for what, advice in self._omissions(names, variant):
                by_advice.setdefault(advice, []).append(what)
            texts = [f"{', and '.join(whats)}: {advice}" for advice, whats in by_advice.items()]
            self._said[key] = [*texts, *self._by_the_scenario()]
        return self._said[key]

    def _omissions(self, names: Sequence[str], given: Mapping[str, Any]) -> Iterator[Omission]:
        model, scenario = self.model, self.combination.scenario
        groups = [group for group in model.attention if group.name in names or not names]
        cannot = f"{self.combination.name} cannot take that"
        for key, words in _WORDS.items():
            for value in dict.fromkeys(g.variant[key] for g in groups if key in g.variant):
                those = [group for group in groups if group.variant.get(key) == value]
                what = words.format(value) + self._on(those)
                if key not in scenario.params:
                    yield what, cannot
                elif key not in given:
                    yield what, self._way_to(key, value)
                elif not _equal(given[key], value):
                    yield what, f"{key}={literal(given[key])} takes its place"

        # A plain row of a model that has only full attention plainly asks for something else.
        full = [group for group in groups if not group.variant.keys() & {*LOCAL}]
        local = [f"{key}={literal(given[key])}" for key in LOCAL if given.get(key)]
        if full and local and (names or len(full) < len(groups)):
            yield f"full attention{self._on(full)}", f"{' '.join(local)} takes its place"

        if "head_dim" in scenario.geometry and not {"v_head_dim", LATENT} & {*scenario.geometry}:
            widths = (model.geometry_of(group).get("v_head_dim") for group in groups)
            yield from ((f"V heads of {n}", cannot) for n in dict.fromkeys(widths) if n)
        if not names:
            first = model.geometry_of(groups[0])
            if others := [group for group in groups if model.geometry_of(group) != first]:
                yield f"other heads{self._on(others)}", cannot
        for what in dict.fromkeys(what for group in groups for what in group.left_out):
            yield what + self._on([group for group in groups if what in group.left_out]), _NO_WAY
        for group in model.layers:
            if group.kind != ATTENTION:
                share = f", {group.count} of {model.layer_count}" if model.layer_count else ""
                yield f"its {group.kind} layers{share}", _NO_WAY
        if keys := ", ".join(model.unfamiliar[:_MOST_KEYS]):
            keys += " and more" * (len(model.unfamiliar) > _MOST_KEYS)
            advice = "sweeper cannot read that, but a file in conf/model/ can describe the layers"
            yield f"whatever its config.json means by {keys}", advice

    def _by_the_scenario(self) -> Iterator[str]:
        said = self.combination.settings.leaves_out or {}
        return (text for key, text in said.items() if text and key in self.model.geometry)

    def _way_to(self, key: str, value: object) -> str:
        word = f"{key}={literal(value)}" if self.combination.owns("layers") else "layers=all"
        return f"{word} includes that"

    def _on(self, groups: Sequence[LayerGroup]) -> str:
        if len(groups) == len(self.model.attention):
            return ""
        count, total = count_layers(groups), self.model.layer_count
        return f" on {count} of {total} layers" if count and total else " on some layers"


def _equal(given: Any, own: Any) -> bool:
    """A scale is typed with fewer digits than a model's file has."""
    if isinstance(own, float) and isinstance(given, int | float):
        return math.isclose(given, own, rel_tol=5e-4)
    return bool(given == own)
