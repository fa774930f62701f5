"""Applies each combination of the swept settings to its composition, and validates the result.

A scenario's parameters stay axes here. There can be a million values, and they need no new config.
"""

import re
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sweeper.config import values
from sweeper.config.catalog import Catalog
from sweeper.config.compose import Composition, read_scenario
from sweeper.config.folders import bad_interpolation
from sweeper.config.model import VARIANT
from sweeper.config.origins import Level
from sweeper.config.settings import (
    COMMAND_LINE_KEYS,
    FILE_KEYS,
    LATER_KEYS,
    SWEEPABLE_KEYS,
    Settings,
)
from sweeper.contract import Param, Scenario
from sweeper.errors import ConfigError, unknown
from sweeper.plan import limits
from sweeper.plan.axes import expand, size

_REFERENCE = re.compile(r"(?<!\\)\$\{([\w.]+)\}")
_OPEN_SECTIONS = ("env.", "options.", "model.")
_LISTS_THAT_SWEEP = {  # even in a file, as in `nproc: [2, 4]`
    "tp": Param("count", "", maximum=limits.DIMENSION),
    "nproc": Param("count", "", maximum=limits.RANKS_PER_NODE),
}


@dataclass(frozen=True)
class Combination:
    name: str  # the scenario's
    scenario: Scenario[Any]
    composition: Composition
    model: str
    settings: Settings
    values: dict[str, Any]  # all keys, interpolated but not validated
    parameters: dict[str, list[Any]]  # the swept ones, with a value for each Hydra job

    def owns(self, key: str) -> bool:
        """Whether the scenario has a parameter of this name."""
        return key in map(str.lower, self.scenario.params)


def combine(compositions: Sequence[Composition], catalog: Catalog) -> list[Combination]:
    scenarios = [catalog.scenario(one.scenario, one.plain["module"]) for one in compositions]
    all_params = {name.lower() for scenario in scenarios for name in scenario.params}
    fields = {f"model.{name}" for scenario in scenarios for name in scenario.geometry}
    combinations: list[Combination] = []
    for scenario, composition in zip(scenarios, compositions, strict=True):
        its_params = {*map(str.lower, scenario.params)}
        _check_model_keys(composition, COMMAND_LINE_KEYS | fields)
        _check_keys(composition, its_params, all_params, catalog)
        axes = _setting_axes(composition) | _later_keys(composition, its_params, all_params)
        if len(combinations) + size(axes) > limits.COMBINATIONS:
            swept = ", ".join(key for key in axes if axes[key][1:])
            limit = f"the limit of {limits.COMBINATIONS:,} combinations"
            raise ConfigError(f"the sweep over {swept} is over {limit}")
        combinations += (_apply(choice, composition, scenario, catalog) for choice in expand(axes))
    return combinations


def _check_model_keys(composition: Composition, known: set[str]) -> None:
    for key, (_, file) in composition.origins.items():
        head, _, name = key.partition(".")
        if head == "model" and name in VARIANT:
            raise ConfigError(f"{composition.where(key)}: give {name}=, or list it in model.layers")
        if head == "model" and name and key not in known:
            advice = "a further field is for a scenario that names it in its `geometry`"
            raise unknown("key", key, known, file or "", advice)


def _check_keys(
    composition: Composition, its_params: set[str], all_params: set[str], catalog: Catalog
) -> None:
    """With several scenarios, a parameter applies to those that have it."""
    in_experiment = all_params.union(*(_params(one, catalog) for one in composition.narrowed_from))
    by_level = {Level.SCENARIO: its_params, Level.COMMAND_LINE: all_params}
    for key, (level, file) in composition.origins.items():
        head = key.partition(".")[0]
        params = by_level.get(level, in_experiment)
        if level < Level.PARAMS and head not in {*FILE_KEYS, *params, "hydra"}:
            raise unknown("key", head, FILE_KEYS | params, file)
        if level == Level.EXPERIMENT and key == "module":
            raise ConfigError(f"{file}: `module` belongs in a file of conf/scenario/")
        axis = composition.axes.get(key)
        if level < Level.PARAMS or key.startswith("hydra") or (axis and axis.is_group):
            continue
        if key not in COMMAND_LINE_KEYS | params and not key.startswith(_OPEN_SECTIONS):
            its = f"the parameters of {composition.scenario} are {', '.join(sorted(its_params))}"
            advice = f"{its}, and --help lists the other keys" if its_params else "see --help"
            owners = [one for one in catalog.names("scenario") if key in _params(one, catalog)]
            similar = COMMAND_LINE_KEYS | params
            if owners:  # it is spelt right, so no similar key is suggested
                similar, advice = set(), f"{advice}. It is for {', '.join(owners)}"
            raise unknown("key", key, similar, file or "", advice)
        if axis and axis.values[1:] and axis.holds_secret:
            raise ConfigError(f"{key} cannot be swept: it looks like a secret, so no row holds it")
        if axis and axis.values[1:] and head not in SWEEPABLE_KEYS | params:
            raise ConfigError(f"{key} cannot be swept: it takes one value for the whole run")


def _params(name: str, catalog: Catalog) -> set[str]:
    """Those of a scenario that may not be in the sweep."""
    with suppress(ConfigError):  # a faulty file matters only to those who choose it
        scenario = catalog.scenario(name, read_scenario(catalog, name).get("module"))
        return {*map(str.lower, scenario.params)}
    return set()


def _setting_axes(composition: Composition) -> dict[str, list[Any]]:
    plain, level = composition.plain, composition.level
    settings = {k: one for k, one in composition.axes.items() if k == "model" or not one.is_group}
    axes = {k: one.values for k, one in settings.items() if k.split(".")[0] in FILE_KEYS}
    # Options, and backends that are not given as lists, race each other in one job.
    axes |= {key: [axis] for key, axis in axes.items() if key.startswith("options.") and axis[1:]}
    if axes.get("backends", [])[1:] and list not in map(type, axes["backends"]):
        axes["backends"] = [axes["backends"]]
    for key, param in _LISTS_THAT_SWEEP.items():
        items = [item for value in axes.get(key, [plain[key]]) for item in values.listed(value)]
        if "${" not in repr(items):
            axes[key] = values.axis(param, items, composition.where(key))
    if any(axes.get("hf_config", [plain["hf_config"]])):  # of it and the model, one must yield
        model_level = max(level("model"), level("models"))
        if model_level == level("hf_config") >= Level.PARAMS:
            raise ConfigError("give model= or hf_config=, not both")
        by_name = model_level > level("hf_config")
        axes |= {"hf_config": [None]} if by_name else {"model": axes["model"][:1]}
    return axes


def _later_keys(
    composition: Composition, its_params: set[str], all_params: set[str]
) -> dict[str, list[Any]]:
    """Each is a single value: all that `layers` names are measured in one job."""
    axis, keys = composition.axes.get("layers"), {key: composition.plain[key] for key in LATER_KEYS}
    if axis:
        keys["layers"] = [item for value in axis.values for item in values.listed(value)]
    names = {str(name).lower() for name in values.listed(keys["layers"])}
    taken = all_params - {"layers"} if names <= {"plain", "all"} else all_params
    typed = {key for key in taken if composition.level(key) > Level.SCENARIO}  # another scenario's
    return {key: [None if key in its_params | typed else value] for key, value in keys.items()}


def _apply(
    choice: dict[str, Any], composition: Composition, scenario: Scenario[Any], catalog: Catalog
) -> Combination:
    config, model, axes = dict(composition.plain), choice.pop("model"), composition.axes
    swept = {name: axes[name.lower()].values for name in scenario.params if name.lower() in axes}
    config |= {name.lower(): axis[0] for name, axis in swept.items()}
    later = {key: choice.pop(key) for key in LATER_KEYS}
    for key, value in choice.items():
        head, _, tail = key.partition(".")
        if tail:
            section = values.read(dict[str, Any], config[head] or {}, composition.where(head))
            value = section | {tail: value}
        config[head] = value

    sweeps = {k: swept[k] for k in swept if "${" in axes[k.lower()].text}
    config |= {key: value for key, value in later.items() if value is not None}
    unresolved = config | {"sweeps": sweeps}
    if "${" in repr(unresolved):
        # `${model.q_heads}` sees the model's whole geometry, though `model` holds only changes.
        changes = values.read(dict[str, Any], config["model"], composition.where("model"))
        if "${model." in repr(unresolved):
            source = config["hf_config"]
            base = catalog.hf_model(str(source)) if source else catalog.model(model)
            unresolved["model"] = base.geometry | changes
        with composition.hydra_resolver(model) if "{hydra:" in repr(unresolved) else nullcontext():
            config = _interpolate(unresolved, composition)
        config["model"] = {key: config["model"][key] for key in changes}
        swept |= config.pop("sweeps")
    keys = {key: config[key] for key in Settings.model_fields}
    keys |= {key: None for key, value in later.items() if value is None}
    settings = values.read(Settings, keys, composition.where)
    return Combination(composition.scenario, scenario, composition, model, settings, config, swept)


def _interpolate(config: dict[str, Any], composition: Composition) -> dict[str, Any]:
    for key in set(_REFERENCE.findall(repr(config))):
        target: Any = config
        for part in key.split("."):
            target = target.get(part) if isinstance(target, dict) else None
        if _REFERENCE.search(repr(target)):  # a chain of them can grow without bound
            raise ConfigError(f"{composition.where(key)} holds a ${{...}}, so no other may name it")
    # OmegaConf is slow on long lists, so it gets only the keys that refer or may be referred to.
    referring = {key: text for key, value in config.items() if "${" in (text := repr(value))}
    involved = {*referring, *re.findall(r"\w+", " ".join(referring.values()))}
    try:
        tree = OmegaConf.create({key: config[key] for key in config if key in involved})
        return config | cast(dict[str, Any], OmegaConf.to_container(tree, resolve=True))
    except OmegaConfBaseException as error:
        key = str(error.full_key).partition("[")[0]
        raise bad_interpolation(error, composition.where(key)) from error
