"""The conf/ folders, and Hydra's composition of a scenario and a model from them."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self, cast

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

import sweeper.conf
from sweeper.errors import ConfigError
from sweeper.plan import values
from sweeper.plan.hf_config import read_hf_config
from sweeper.plan.model import read_model
from sweeper.plan.yaml_file import read_yaml

BUILT_IN = Path(sweeper.conf.__file__).resolve().parent
PRIMARY = "sweeper"


class Conf:
    """The user's folders, then the built-in one. Of two files of one name, the first counts."""

    def __init__(self, *own_folders: str | None) -> None:
        own = [Path(name) for name in own_folders if name and Path(name).is_dir()]
        self.folders = [*(path for path in own if path.resolve() != BUILT_IN), BUILT_IN]

        if version.getbase() is None:
            version.setbase("1.3")
        setup_globals()
        Plugins.instance().register(StrictSource)
        search_path = ConfigSearchPathImpl()
        for folder in self.folders:
            search_path.append("sweeper", f"{StrictSource.scheme()}://{folder}")
        search_path.append("hydra", "pkg://hydra.conf")
        search_path.append("schema", "structured://")
        self.loader = ConfigLoaderImpl(search_path)
        self.files = cache(self._files)  # many jobs share each of these
        self.model = cache(lambda name: read_model(self.files("model")[name]))
        self.hf_model = cache(lambda source, **given: read_hf_config(source, given))
        self._composed = cache(self._compose_scenario)

    def _files(self, group: str) -> dict[str, Path]:
        """The YAML files of `scenario`, `model` or `backend`, by name."""
        found = {
            path.stem: path
            for folder in reversed(self.folders)
            for path in (folder / group).glob("*.yaml")
            if not path.name.startswith(".")
        }
        return dict(sorted(found.items()))

    @classmethod
    def of_user(cls, config_dir: str | None) -> Self:
        if config_dir is not None and not (config_dir and Path(config_dir).is_dir()):
            raise ConfigError(f"--config-dir: {values.brief(config_dir)} is not a folder")
        return cls(config_dir, "conf")

    def choose(self, group: str, name: object) -> str:
        for folder in self.folders:
            if (misnamed := folder / group / f"{name}.yml") in (folder / group).glob("*.yml"):
                raise ConfigError(f"{misnamed} is not read: rename it to end in .yaml")
        return values.choice(name, group, self.files(group))

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        try:
            return self.loader.load_configuration(PRIMARY, list(overrides), RunMode.RUN)
        except (HydraException, RecursionError) as error:
            cause = error.__cause__ if not str(error) else error
            if isinstance(error, RecursionError):
                cause = ValueError("a `defaults` list includes itself")
            lines = [line for line in str(cause).split("Config search path")[0].split("\n") if line]
            raise ConfigError(f"{' '.join(overrides)}: {' '.join(lines[:2])}") from error

    def own_key(self, scenario: str, key: str) -> Any:
        """One key of a scenario. Hydra is asked only if the file itself does not set it."""
        own = read_yaml(self.files("scenario")[scenario])
        return own[key] if key in own else self.load(scenario)[0][key]

    def launcher(self, scenario: str, overrides: Sequence[str]) -> dict[str, Any]:
        """The launcher's config, as a scenario's YAML and the `hydra` overrides choose it."""
        if any("=submitit" in word for word in overrides) and not find_spec("submitit"):
            raise ConfigError(
                "hydra/launcher=submitit_... needs: pip install hydra-submitit-launcher"
            )
        config = self.compose([f"scenario='{scenario}'", *overrides])
        return cast(dict[str, Any], OmegaConf.to_container(config.hydra.launcher))

    def load(self, scenario: str) -> tuple[dict[str, Any], str]:
        """A scenario's config as plain data, and the name of its default model."""
        data, model_name = self._composed(scenario)
        return dict(data), model_name

    def _compose_scenario(self, scenario: str) -> tuple[dict[str, Any], str]:
        config = self.compose([f"scenario='{scenario}'"])
        data = cast(dict[str, Any], OmegaConf.to_container(config))
        model_name = data.pop("hydra")["runtime"]["choices"]["model"]
        return _unseal(data), model_name


class StrictSource(FileConfigSource):
    """Gives Hydra the files as `read_yaml` reads them. A scenario's keys go to the top level."""

    @staticmethod
    def scheme() -> str:
        return "sweeper"

    def is_config(self, config_path: str) -> bool:
        # ./conf may be another project's too, so only sweeper's own groups are taken from it.
        ours = config_path.startswith(("scenario/", "model/", "hydra/launcher/"))
        return (ours or Path(self.path) == BUILT_IN) and super().is_config(config_path)

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        # Hydra only chooses the model. Its file is read later, so that many cost one composition.
        data = {} if config_path.startswith("model/") else read_yaml(path)
        is_scenario = config_path.startswith("scenario/")
        if is_scenario and isinstance(data.get("model"), str | list):  # names, not a geometry
            data["models"] = values.listed(data.pop("model"))
        data |= {key: _seal(data[key]) for key in ("shapes", "presets") if key in data}
        try:
            config = OmegaConf.create(data)
        except OmegaConfBaseException as error:
            raise _bad_interpolation(error, str(path)) from error
        header = {"package": "_global_" if is_scenario else None}
        return ConfigResult(self.provider, self.full_path(), config, header)


def _seal(value: Any) -> Any:
    """Lists as bytes. Hydra only ever replaces a list whole, yet takes 1 ms for each item."""
    if isinstance(value, dict):
        return {key: _seal(item) for key, item in value.items()}
    return json.dumps(value).encode() if isinstance(value, list) else value


def _unseal(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unseal(item) for key, item in value.items()}
    return json.loads(value) if isinstance(value, bytes) else value


def interpolate(config: dict[str, Any], given: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Resolve each `${key}` of a YAML file. It sees the values `given` on the command line."""
    try:
        lookup = OmegaConf.create(config)
        for key, value in given.items():
            if "${" not in repr(value):
                OmegaConf.update(lookup, key, value, merge=False)
        plain: Any = OmegaConf.to_container(lookup)
        for key in set(re.findall(r"\$\{([\w.]+)\}", repr(config))):
            target = plain
            for part in key.split("."):
                target = target.get(part) if isinstance(target, dict) else None
            if "${" in repr(target):  # chains of them can grow without bound
                raise ConfigError(f"{where}: ${{{key}}} names a value that holds a ${{...}} itself")
        resolved = cast(dict[str, Any], OmegaConf.to_container(lookup, resolve=True))
    except OmegaConfBaseException as error:
        raise _bad_interpolation(error, where) from error
    return {key: resolved[key] for key in config}


def _bad_interpolation(error: OmegaConfBaseException, where: str) -> ConfigError:
    cause = str(error).splitlines()[0]
    return ConfigError(f"{where}: {error.full_key}: {cause}. For the text ${{, write \\${{")
