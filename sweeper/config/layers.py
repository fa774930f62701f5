"""Which of a model's layer groups a job measures, and what each of them gives the scenario."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sweeper.config import values
from sweeper.config.catalog import Catalog
from sweeper.config.combinations import Combination
from sweeper.config.model import HEADS, LATENT, LayerGroup, Model, one_rank
from sweeper.errors import ConfigError, unknown
from sweeper.plan.build import Layers, Note

PLAIN, ALL = "plain", "all"


class ModelLacksFields(ConfigError):
    """The scenario is for another kind of model, such as one with experts."""

    def __init__(self, lack: str, advice: str) -> None:
        super().__init__(f"{lack}: {advice}")
        self.lack = lack


def uses_layers(combination: Combination) -> bool:
    return any(key in HEADS for key in combination.scenario.geometry)


def by_geometry(
    model: Model, combination: Combination, catalog: Catalog, note: Note
) -> list[tuple[dict[str, Any], list[Layers]]]:
    """Each geometry, as one rank has it, with the layers that have it."""
    jobs: dict[str, tuple[dict[str, Any], list[Layers]]] = {}
    for whole, layers in _chosen(model, combination, note):
        used = _used(whole, model, combination, catalog)
        geometry = one_rank(used, combination.settings.tp, model.name)
        jobs.setdefault(repr(geometry), (geometry, []))[1].append(layers)
    return list(jobs.values())


def _chosen(
    model: Model, combination: Combination, note: Note
) -> Iterator[tuple[dict[str, Any], Layers]]:
    if not uses_layers(combination):
        yield model.geometry, Layers()
        return
    asked = _names(model, combination.settings.layers or [PLAIN])
    if PLAIN in asked and not model.has_plain_form and not combination.owns("layers"):
        if LATENT not in model.geometry or combination.settings.layers:
            why = (
                "has latent attention"
                if LATENT in model.geometry
                else "has layers of several sizes"
            )
            note(f"{model.name} {why}, and so no plain form: it takes layers=all.")
        asked = {ALL}
    for group in model.attention:
        if asked & {ALL, group.name}:
            params = _params(group, model, combination)
            yield model.geometry_of(group), Layers(group.name, group.count, params)
    if PLAIN in asked:
        # Where a file sets the key, a row's command must undo that.
        name = PLAIN if combination.settings.layers else None
        yield model.geometry_of(model.attention[0]), Layers(name, is_group=False)


def _names(model: Model, asked: Sequence[str]) -> set[str]:
    known = [PLAIN, ALL, *(group.name for group in model.attention)]
    names = {name.strip().lower() for name in asked}
    for name in sorted(names - {*known}):
        if any(group.name == name for group in model.layers):
            raise ConfigError(f"layers={name}: no scenario measures those layers of {model.name}")
        advice = f"give plain, all, or one of {model.name}'s groups: {', '.join(known[2:])}"
        advice += f". model.layers={name} sets their number" * name.isdigit()
        raise unknown("layers", name, known, advice=advice)
    return names


def _params(group: LayerGroup, model: Model, combination: Combination) -> dict[str, Any]:
    params, where = combination.scenario.params, f"{combination.name} with {model.name}"
    return {
        key: values.axis(params[key], value, f"{where}: {key}")[0]
        for key, value in group.variant.items()
        if key in params
    }


def _used(
    geometry: Mapping[str, Any], model: Model, combination: Combination, catalog: Catalog
) -> dict[str, Any]:
    used = combination.scenario.geometry
    if "v_head_dim" in used and "head_dim" not in used and "head_dim" in geometry:
        geometry = {"v_head_dim": geometry["head_dim"], **geometry}
    if missing := [key for key in used if key not in geometry and key != "v_head_dim"]:
        advice = "give " + " ".join(f"model.{key}=" for key in missing)
        if not {*missing} <= {*HEADS, "hidden"} and (others := catalog.models_with(missing)):
            advice = f"choose model={' or '.join(others)}, or {advice}"
        lacks = f"model {model.name} has no {' and no '.join(missing)}"
        raise ModelLacksFields(f"{lacks}, which {combination.name} needs", advice)
    return {key: geometry[key] for key in used if key in geometry}
