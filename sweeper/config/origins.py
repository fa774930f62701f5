"""Where each key of a config was set. That decides its precedence, and names it in errors."""

import re
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from omegaconf import MISSING

from sweeper.config import folders
from sweeper.config.catalog import Catalog
from sweeper.config.settings import SECTIONS
from sweeper.config.yaml_file import read_yaml
from sweeper.errors import ConfigError

DEFAULTS = read_yaml(folders.BUILT_IN / f"{folders.PRIMARY}.yaml")[0]
del DEFAULTS["defaults"]
PARAMS = "hydra.sweeper.params."

_SUPPORTED = re.compile(r"hydra.(launcher|sweeper\.params|(run|sweep)\.dir|job\.name|mode)\b.*")
_AS_THEY_ARE = {"hydra/sweeper": "plan", "hydra.job.chdir": "false", "hydra.output_subdir": "null"}
_INSTEAD = {
    "hydra/sweeper": "sweeper's own takes a,b, range(), glob() and hydra.sweeper.params",
    "hydra.job.env_": "env.NAME= sets a variable",
    "hydra.searchpath": "--config-dir adds a folder",
}


class Incomplete(ConfigError):
    """The config waits for a value, such as the scenario. `--cfg` can still show it."""


class Level(IntEnum):
    """From the weakest to the strongest."""

    DEFAULT = 0
    SCENARIO = 1
    EXPERIMENT = 2  # any file that is not a scenario's, such as the one of --config-name
    PARAMS = 3  # hydra.sweeper.params
    COMMAND_LINE = 4


class Origin(NamedTuple):
    level: Level = Level.DEFAULT
    file: Path | None = None


Written = tuple[str, Any, Origin]  # a key and its value, in one file


def read_files(catalog: Catalog, choices: Sequence[str]) -> tuple[str | None, list[Written]]:
    """The model that the files choose, and the keys that they set, in Hydra's order of merging."""
    defaults, written = catalog.defaults(choices), list[Written]()
    check_supported("hydra/sweeper", defaults.overrides.known_choices["hydra/sweeper"])
    for default in defaults.defaults:
        name = default.config_path
        if (path := catalog.file(name)) and not name.startswith(("model/", "hydra/")):
            data = {key: value for key, value in catalog.read(name).items() if key != "defaults"}
            for part in reversed(default.package.split(".") if default.package else []):
                data = {part: data}
            in_scenario = any(str(one).startswith("scenario/") for one in (name, default.parent))
            origin = Origin(Level.SCENARIO if in_scenario else Level.EXPERIMENT, path)
            written += [(key, value, origin) for key, value in flatten(data)]
    for key, value, origin in written:
        if key.startswith("hydra."):
            check_supported(key, value, f"{origin.file}: ")
    return defaults.overrides.known_choices.get("model"), written


def decide(files: list[Written], params: Iterable[str], typed: list[str]) -> dict[str, Origin]:
    """The strongest origin of each key. A file that only repeats a default does not count."""
    origins: dict[str, Origin] = {}
    defaults, last = dict(flatten(DEFAULTS)), {}
    for key, value, origin in files:
        if key in origins or value != defaults.get(key):
            origins[key], last[key] = origin, value
    origins |= {k: Origin(Level.PARAMS, origins.get(PARAMS + k, Origin()).file) for k in params}
    origins |= dict.fromkeys(typed, Origin(Level.COMMAND_LINE))
    for key, value in last.items():
        if value == MISSING and origins[key].level < Level.PARAMS:
            raise Incomplete(f"{origins[key].file} leaves {key} open: give {key}=")
    return origins


def under(keys: Iterable[str], head: str) -> bool:
    """Whether any of `keys` is `head`, or a dotted key within it."""
    return any(f"{key}.".startswith(f"{head}.") for key in keys)


def flatten(data: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The keys as a command line spells them: `timing.samples`, but `shapes` whole."""
    for name, value in data.items():
        key = f"{prefix}{name}"
        is_section = key in SECTIONS or key.partition(".")[0] == "hydra"
        if is_section and isinstance(value, dict):
            yield from flatten(value, f"{key}.")
        else:
            yield key, value


def check_supported(key: str, value: object, where: str = "") -> None:
    """Refuse a setting of Hydra's that would have no effect, or would break a run."""
    text = "null" if value is None else str(value).lower()
    if not _SUPPORTED.fullmatch(key) and _AS_THEY_ARE.get(key) != text:
        instead = [advice for start, advice in _INSTEAD.items() if key.startswith(start)]
        name = f"{key}={value}" if "/" in key else key
        advice = instead[0] if instead else "docs/hydra.md lists what is"
        raise ConfigError(f"{where}{name} is not supported: {advice}")
