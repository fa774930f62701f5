"""The combinations of a command line: each scenario's YAML with one value of each swept key.

A scenario's own parameters are not multiplied out here. There can be a great many of them, and
they need no new config.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Glob

from sweeper import targets
from sweeper.contract import Param, Scenario
from sweeper.environment import is_secret
from sweeper.errors import ConfigError
from sweeper.plan import limits, values
from sweeper.plan.conf import BUILT_IN, PRIMARY, Conf, interpolate
from sweeper.plan.model import GEOMETRY
from sweeper.plan.overrides import Overrides
from sweeper.plan.yaml_file import read_yaml
from sweeper.results.schema import COLUMNS

DEFAULTS = read_yaml(BUILT_IN / f"{PRIMARY}.yaml")
_YAML_ONLY = {"summary", "module", "models", "presets", "on_gpu", "on_cpu"}
_YAML_KEYS = (set(DEFAULTS) - {"defaults", "hydra"}) | {"model"}
_KEYS = (
    (_YAML_KEYS - _YAML_ONLY - {"timing", "env"})
    | {"scenario"}
    | {f"timing.{key}" for key in DEFAULTS["timing"]}
    | {f"model.{key}" for key in GEOMETRY}
)
# The others are no part of a point's identity, so sweeping them would give equal points.
_SWEEPABLE = {"scenario", "model", "hf_config", "tp", "nproc", "dtype", "mode", "l2", "env"} | {
    "backends",
    "preset",
    "shapes",
    "only",
    "trace",
}
_COUNTS = {
    "tp": Param("count", "", maximum=2**20),
    "nproc": Param("count", "", maximum=limits.RANKS_PER_NODE),
}


@dataclass(frozen=True)
class Setup:
    name: str
    file: Path
    scenario: Scenario[Any]
    model_name: str
    config: dict[str, Any]  # the YAML, with `given` applied
    given: dict[str, Any]  # this combination of the command line's keys
    in_yaml: frozenset[str]  # the keys that the YAML sets
    params: dict[str, list[Any]]  # the command line's parameters, with a value for each job

    def where(self, key: str) -> str:
        """`key`, with the file that it comes from unless the command line gave it."""
        own_file = key not in self.given and BUILT_IN not in self.file.parents
        return f"{self.file}: {key}" if own_file else key


def read_setups(overrides: Overrides, conf: Conf) -> list[Setup]:
    axes = _axes(overrides, conf)
    if "scenario" not in axes:
        if misspelt := [key for key in axes if not _is_setting(key) and key.startswith("sc")]:
            raise values.unknown("key", misspelt[0], _KEYS)
        raise ConfigError(f"name a scenario, as in scenario={'|'.join(conf.files('scenario'))}")
    scenarios = {name: load_scenario(name, conf) for name in axes.pop("scenario")}

    params = {name.lower() for scenario in scenarios.values() for name in scenario.params}
    for key, axis in axes.items():
        if not _is_setting(key) and key not in params:
            raise values.unknown("key", key, _KEYS | params)
        if len(axis) > 1 and key.startswith("env.") and is_secret(key[4:]):
            raise ConfigError(f"{key} cannot be swept: it looks like a secret, so no row holds it")
        if len(axis) > 1 and key not in params and key.split(".")[0] not in _SWEEPABLE:
            raise ConfigError(f"{key} cannot be swept: it takes one value for the whole run")
    if "model" in axes and any(axes.get("hf_config", [])):
        raise ConfigError("give model= or hf_config=, not both")
    return [
        setup
        for name, scenario in scenarios.items()
        for setup in _combine(name, scenario, axes, conf, limits.SETUPS // len(scenarios))
    ]


def load_scenario(name: str, conf: Conf) -> Scenario[Any]:
    file = conf.files("scenario")[name]
    target = conf.own_key(name, "module")
    if not isinstance(target, str) or not all(targets.split(target)):
        raise ConfigError(
            f"{file} needs `module: ./file.py:SCENARIO`, or `defaults: [decode]` to build on "
            "another scenario"
        )
    try:
        scenario = targets.load(target)
    except Exception as error:
        raise ConfigError(
            f"{file}: cannot load module {target}: {type(error).__name__}: {error}"
        ) from error
    if not isinstance(scenario, Scenario):
        raise ConfigError(f"{file}: module {target} is not a sweeper.Scenario")
    for param in scenario.params:
        if param.lower() in {*COLUMNS, *_YAML_KEYS}:
            raise ConfigError(f"{target}: the parameter name '{param}' is taken by sweeper itself")
    return scenario


def _is_setting(key: str) -> bool:
    return key in _KEYS or key.startswith("env.")


def _axes(overrides: Overrides, conf: Conf) -> dict[str, list[Any]]:
    axes: dict[str, list[Any]] = {}
    for key, axis in overrides.axes.items():
        if isinstance(axis, Glob):
            names = conf.files(key) if key in ("scenario", "model") else {}
            if not (axis := axis.filter(list(names))):
                known = ", ".join(names) or "globs are for scenario and model"
                raise ConfigError(f"{key}=glob(...) matches nothing: {known}")
        if key in ("env", "timing", "model") and len(axis) == 1 and isinstance(axis[0], dict):
            axes |= {f"{key}.{field}": [value] for field, value in axis[0].items()}
        elif key in ("scenario", "model"):
            listed = [name for item in axis for name in values.listed(item)]
            axes[key] = list(dict.fromkeys(conf.choose(key, name) for name in listed))
        elif key == "backends" and len(axis) > 1 and not any(isinstance(b, list) for b in axis):
            axes[key] = [axis]  # backends=a,b is meant as a race, not as a job for each
        elif key in _COUNTS:
            axes[key] = values.sweep(_COUNTS[key], [n for v in axis for n in values.listed(v)], key)
        else:
            axes[key] = axis
        if axes.get(key) == []:
            raise ConfigError(f"{key} is an empty list")
    return axes


def _combine(
    name: str, scenario: Scenario[Any], axes: dict[str, list[Any]], conf: Conf, most: int
) -> Iterator[Setup]:
    file = conf.files("scenario")[name]
    own, _ = conf.load(name)
    values.mapping(own, str(file), _YAML_KEYS | {param.lower() for param in scenario.params})
    in_yaml = frozenset(key for key, value in own.items() if value != DEFAULTS.get(key))
    params = {param: axes[param.lower()] for param in scenario.params if param.lower() in axes}

    swept = {key: axis for key, axis in axes.items() if _is_setting(key)}
    if own["models"] and "hf_config" not in swept:
        swept.setdefault("model", [conf.choose("model", model) for model in own["models"]])
    for key, param in _COUNTS.items():
        if key not in swept and isinstance(own[key], list | str) and "${" not in own[key]:
            swept[key] = values.sweep(param, own[key], f"{file}: {key}")
    if math.prod(map(len, swept.values())) > most:
        raise ConfigError(
            f"the sweep over {', '.join(key for key in swept if len(swept[key]) > 1)} is over the "
            f"limit of {limits.SETUPS:,} combinations"
        )

    for combination in itertools.product(*swept.values()):
        given = dict(zip(swept, combination, strict=True))
        config, default_model = conf.load(name)
        model_name = given.get("model", default_model)
        settings = {key: value for key, value in given.items() if key != "model"}
        single = {key.lower(): axis[0] for key, axis in params.items() if len(axis) == 1}
        if "${" in repr(config):
            geometry = conf.model(model_name).geometry
            known = {
                f"model.{key}": geometry[key] for key in geometry if key not in config["model"]
            }
            resolved = interpolate(config, known | settings | single, str(file))
            config = resolved | {"model": {key: resolved["model"][key] for key in config["model"]}}
        for key, value in settings.items():
            head, _, tail = key.partition(".")
            if tail:
                value = values.mapping(config[head] or {}, f"{file}: {head}") | {tail: value}
            config[head] = value
        if "model" in axes:
            config["hf_config"] = None
        yield Setup(name, file, scenario, model_name, config, given, in_yaml, params)
