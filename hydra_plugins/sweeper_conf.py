"""Where Hydra finds sweeper's configs. Every Hydra program loads this module."""

import builtins
import re
from pathlib import Path

from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin


class SweeperSearchPath(SearchPathPlugin):
    """Puts the user's folders before the built-in one. Other programs' paths stay as they are."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        elements = search_path.get_path()
        for element in [one for one in elements if one.path == "pkg://sweeper.conf"]:
            from sweeper.config.folders import search_folders

            elements.remove(element)
            for provider, folder in reversed(search_folders()):
                search_path.prepend(provider, f"{StrictSource.scheme()}://{folder}")


class StrictSource(ConfigSource):
    """A folder whose YAML is read strictly: what could be misread is refused, with its line."""

    @staticmethod
    def scheme() -> str:
        return "sweeper"

    def available(self) -> bool:
        return Path(self.path).is_dir()

    def is_group(self, config_path: str) -> bool:
        """./conf may be another project's too, so only sweeper's own groups are taken from it."""
        ours = config_path in ("", "experiment", "scenario", "model", "hydra/launcher")
        chosen = config_path not in ("backend", "__pycache__")  # every backend's file is read
        return (
            (ours or self.provider != "./conf") and chosen and Path(self.path, config_path).is_dir()
        )

    def is_config(self, config_path: str) -> bool:
        """Only --config-path can replace sweeper.yaml, or Hydra's own configs but for launchers."""
        name = config_path.removesuffix(".yaml")
        reserved = re.fullmatch(r"sweeper|hydra/(?!launcher/).*", name)
        allowed = not reserved or self.provider in ("--config-path", "built-in")
        return allowed and Path(self.path, f"{name}.yaml").is_file()

    def list(self, config_path: str, results_filter: ObjectType | None) -> builtins.list[str]:
        kinds = {ObjectType.GROUP: self.is_group, ObjectType.CONFIG: self.is_config}
        wanted = kinds[results_filter] if results_filter else self.exists
        names = {p.name.removesuffix(".yaml") for p in Path(self.path, config_path).glob("[!.]*")}
        return sorted(name for name in names if wanted(str(Path(config_path, name))))

    def load_config(self, config_path: str) -> ConfigResult:
        from sweeper.config.folders import packed, read_config

        path = Path(self.path, f"{config_path.removesuffix('.yaml')}.yaml")
        data, package = read_config(path, config_path)
        return ConfigResult(
            self.provider, self.full_path(), packed(data, path), {"package": package}
        )
