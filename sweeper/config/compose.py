"""Has Hydra compose the config of one choice of experiment and scenario."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, open_dict, read_write

from sweeper.config import folders, origins, overrides, values
from sweeper.config.catalog import Catalog
from sweeper.config.origins import DEFAULTS, PARAMS, Incomplete, Level, Origin, flatten, under
from sweeper.config.overrides import Override, Words, literal
from sweeper.errors import unknown


@dataclass(frozen=True)
class Composition:
    """The model's file is left out of it, so that many models cost no more compositions."""

    config: DictConfig
    axes: dict[str, Override]  # left to apply: the model, the sweeps, and hydra.sweeper.params
    origins: dict[str, Origin]
    scenario_keys: set[str]  # those that the scenario's own files set
    deleted: list[str]
    narrowed_from: list[str]  # an experiment's scenarios, where the command line names fewer
    is_globbed: bool  # a glob chose the scenario or the model

    @cached_property
    def scenario(self) -> str:
        return str(self.config.hydra.runtime.choices.get("scenario") or "")

    @cached_property
    def plain(self) -> dict[str, Any]:
        """As plain data, not yet interpolated. A key that was deleted has its default."""
        plain: dict[str, Any] = DEFAULTS | {"model": {}} | folders.unpacked(self.config)
        if isinstance(plain["timing"], dict):
            plain["timing"] = DEFAULTS["timing"] | plain["timing"]
        return {key: value for key, value in plain.items() if key != "hydra"}

    @contextmanager
    def hydra_resolver(self, model: str) -> Iterator[None]:
        """For `${hydra:...}`. It must not stay set: a launcher pickles it, secrets and all."""
        state, hydra = HydraConfig.instance(), self.config.hydra
        words = folders.unpacked(hydra.job)["override_dirname"]  # with any ${} as typed
        with read_write(hydra), open_dict(hydra):  # as if this model had been composed
            hydra.runtime.choices.model = model
            hydra.job.override_dirname = re.sub(r"\+\+|,?~model$", "", words)
        with ExitStack() as restore:
            restore.callback(setattr, state, "cfg", state.cfg)
            state.set_config(self.config)
            yield

    def level(self, key: str) -> Level:
        return self.origins.get(key, Origin()).level

    def where(self, key: str) -> str:
        """`key`, after the name of the user's file that sets it, if one does."""
        related = [name for name in self.origins if under([name], key) or under([key], name)]
        file = self.origins[related[-1]].file if related else None
        return f"{file}: {key}" if file and folders.BUILT_IN not in file.parents else key


def compose(catalog: Catalog, words: Words, chosen: dict[str, str]) -> Composition:
    """`chosen` holds a word for each group whose name is settled."""
    deletions, given = words.deletions, words.given
    groups = [key for key in deletions if catalog.names(key) and key != "model"]
    choices = [*words.hydra, *chosen.values(), *(deletions[key] for key in groups)]
    model, in_files = origins.read_files(catalog, choices)

    # Like a parameter, a deletion applies to the scenarios that have its key.
    present = [key for key, value, _ in in_files if value is not None]
    deleted = [key for key in deletions if key != "model" and under(present, key)]
    singles = {key: one for key, one in given.items() if not one.is_group and not one.values[1:]}
    changes = [*(deletions[key] for key in deleted), *(one.word() for one in singles.values())]
    if secret := [key for key, one in singles.items() if one.holds_secret]:  # it may name a folder
        changes.append(f"hydra.job.config.override_dirname.exclude_keys={literal(secret)}")
    config = catalog.compose([*choices, *["~model"] * bool(model), *changes])

    params = _read_params(config, catalog)
    deleted += [*groups, *(key for key in deletions if under(["model", *params], key))]
    params = {k: one for k, one in params.items() if not any(under([k], d) for d in deletions)}
    axes = {key: one for key, one in (params | given).items() if key not in singles}
    if "model" not in axes:
        names = [] if "model" in deletions else list(config.get("models") or filter(None, [model]))
        axes["model"] = overrides.read(f"model={literal(names or folders.DEFAULT_MODEL)}", catalog)

    typed = [key for key, _ in flatten({key: one.values[0] for key, one in singles.items()})]
    typed += [*(given.keys() - singles), *map(overrides.key_of, words.hydra)]
    kept = [entry for entry in in_files if not any(under([entry[0]], key) for key in deletions)]
    in_scenario = {key for key, _, origin in in_files if origin.level == Level.SCENARIO}
    strongest = origins.decide(kept, params, typed)
    named = params["scenario"].values if "scenario" in params and "scenario" in given else []
    narrowed_from = named if named and {*given["scenario"].values} < {*named} else []
    is_globbed = any(one.is_glob for one in (params | given).values())
    own_keys = in_scenario & {*present}
    return Composition(config, axes, strongest, own_keys, deleted, narrowed_from, is_globbed)


def read_scenario(catalog: Catalog, name: str) -> Any:
    """A scenario's keys. It is composed only if it takes its `module` from another file."""
    keys = catalog.read(f"scenario/{name}")
    return keys if "module" in keys else catalog.compose([f"scenario={literal(name)}"])


def check_complete(compositions: Sequence[Composition], words: Words, catalog: Catalog) -> None:
    for key in words.deletions.keys() - {key for one in compositions for key in one.deleted}:
        known = {name for one in compositions for name in one.origins}
        raise unknown(
            "key", key, known, f"~{key} deletes nothing that a scenario or experiment sets"
        )
    if not all(composition.scenario for composition in compositions):
        if misspelt := [key for key in words.given if key.startswith("sc") and key != "scenario"]:
            raise unknown("key", misspelt[0], ["scenario"])
        raise Incomplete(f"name a scenario, as in scenario={'|'.join(catalog.names('scenario'))}")


def _read_params(config: DictConfig, catalog: Catalog) -> dict[str, Override]:
    """A file's `scenario: name` counts as one of them."""
    plain = folders.unpacked(config)
    params = values.read(dict[str, Any], plain["hydra"]["sweeper"].get("params") or {}, PARAMS[:-1])
    pairs = flatten(({"scenario": plain["scenario"]} if "scenario" in plain else {}) | params)
    words = [f"{key}={text if isinstance(text, str) else literal(text)}" for key, text in pairs]
    return overrides.read_words(overrides.respell(words), catalog).given
