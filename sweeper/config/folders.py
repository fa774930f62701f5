"""The conf/ folders in their order, and what Hydra is given of a file in them."""

import json
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

import sweeper.conf
from sweeper.config.values import listed
from sweeper.config.yaml_file import read_yaml
from sweeper.errors import ConfigError

BUILT_IN = Path(sweeper.conf.__file__).resolve().parent
PRIMARY, DEFAULT_MODEL = "sweeper", "llama3_8b"
GROUPS = ("experiment", "scenario", "model")

Folder = tuple[str, str]  # what put it on the search path, and its path
NAMED_FOLDERS: ContextVar[Sequence[Folder]] = ContextVar("named by the command line", default=())

_LONG = 2000  # characters of a list that goes through Hydra as text
_PACKED = "json:["


def search_folders() -> list[Folder]:
    """Of two files of one name, the one in the earlier folder counts."""
    folders = [(name, Path(path)) for name, path in (*NAMED_FOLDERS.get(), ("./conf", "conf"))]
    users = [(name, str(p)) for name, p in folders if p.is_dir() and p.resolve() != BUILT_IN]
    return [*users, ("built-in", str(BUILT_IN))]


def read_config(path: Path, config_path: str) -> tuple[dict[str, Any], str | None]:
    """A file's keys, and the package that they go in."""
    (data, package), group = read_yaml(path), config_path.partition("/")[0]
    if group in GROUPS:
        package = None if group == "model" else "_global_"
    if isinstance(entries := data.get("defaults"), list) and "_self_" not in entries:
        data["defaults"] = [*entries, "_self_"]  # as Hydra would put it, but with no warning
    if isinstance(data.get("model"), str | list):  # names, which cannot merge with a geometry
        data["models"] = listed(data.pop("model"))
    elif group == "experiment" and "override /model" in repr(data.get("defaults")):
        data["models"] = None  # the experiment's choice replaces a scenario's list
    # Hydra cannot put a list in a mapping's place, so a lone entry becomes a list of one.
    lone = {key: [data[key]] for key in ("shapes", "backends") if isinstance(data.get(key), dict)}
    return data | lone, package


def packed(data: dict[str, Any], where: object) -> DictConfig:
    """Long lists become JSON text. Hydra only replaces a list whole, yet takes 1 ms an item."""

    def pack(value: Any) -> Any:
        is_long = isinstance(value, list) and len(text := json.dumps(value)) > _LONG
        return _PACKED + text[1:].replace("$", r"\u0024") if is_long else value

    try:
        return DictConfig(_map_leaves(pack, data))
    except OmegaConfBaseException as error:
        raise bad_interpolation(error, f"{where}: {error.full_key}") from error


def unpacked(config: DictConfig) -> dict[str, Any]:
    def unpack(value: Any) -> Any:
        is_packed = isinstance(value, str) and value.startswith(_PACKED)
        return json.loads("[" + value.removeprefix(_PACKED)) if is_packed else value

    return dict(_map_leaves(unpack, OmegaConf.to_container(config)))


def bad_interpolation(error: OmegaConfBaseException, where: object) -> ConfigError:
    cause = str(error).splitlines()[0]
    return ConfigError(f"{where}: {cause}. For the text ${{, write \\${{")


def _map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    is_mapping = isinstance(value, dict)
    return {k: _map_leaves(change, v) for k, v in value.items()} if is_mapping else change(value)
