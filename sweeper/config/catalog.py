"""What the conf/ folders offer, and Hydra's composition of it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sweeper import targets
from sweeper.config import folders, trace, values
from sweeper.config.hf_config import read_hf_config
from sweeper.config.model import HEADS, VARIANT, Model
from sweeper.config.model_file import read_model
from sweeper.config.settings import FILE_KEYS, LATER_KEYS
from sweeper.contract import Scenario
from sweeper.errors import ConfigError, place_of, unknown
from sweeper.results.schema import RESERVED


class Catalog:
    def __init__(self, loader: ConfigLoader, primary: str = folders.PRIMARY) -> None:
        self.loader, self.primary = loader, primary
        self.sources = [one for one in loader.get_sources() if one.scheme() == "sweeper"]
        # Many jobs share each of these.
        self.names = cache(loader.get_group_options)
        self.model = cache(self._model)
        self.hf_model = cache(lambda source, *flag, **given: read_hf_config(source, given, *flag))
        self.first_requests, self.sample_trace = cache(trace.first_requests), cache(trace.sample)

    @cached_property
    def primary_groups(self) -> set[str]:
        """The groups in the primary config's defaults list. Any other needs a `+`."""
        return set(self.defaults([]).overrides.known_choices)

    def file(self, config_path: str) -> Path | None:
        sources = (source for source in self.sources if source.is_config(config_path))
        name = f"{config_path.removesuffix('.yaml')}.yaml"
        return next((Path(source.path, name) for source in sources), None)

    def globbed(self, group: str) -> list[str]:
        """What a glob may match. A step consists of other scenarios, and runs only if named."""
        step = folders.BUILT_IN / "scenario/step.yaml"
        return [name for name in self.names(group) if self.file(f"{group}/{name}") != step]

    def choose(self, group: str, name: object) -> str:
        for source in self.sources:
            for path in Path(source.path, group).glob("*.yml"):
                if path.stem == name:
                    raise ConfigError(f"{path} is not read: rename it to end in .yaml")
        return values.choice(group, self.names(group), name)

    def defaults(self, choices: Sequence[str]) -> Any:
        """Hydra's defaults list: the files that it would merge, and its choice in each group."""
        with hydra_errors():
            try:
                return self.loader.compute_defaults_list(self.primary, [*choices], RunMode.MULTIRUN)
            except ValueError as error:  # as Hydra refuses a malformed list
                raise ConfigError(str(error)) from error

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        with hydra_errors():
            return self.loader.load_configuration(self.primary, [*overrides], RunMode.MULTIRUN)

    def read(self, config_path: str) -> dict[str, Any]:
        """The keys of one file, without those of its defaults list."""
        path = self.file(config_path)
        assert path is not None
        return folders.read_config(path, config_path)[0]

    def scenario(self, name: str, target: object) -> Scenario[Any]:
        """The Scenario that the `module` key of the scenario `name` points to."""
        file = self.file(f"scenario/{name}")
        if not isinstance(target, str) or not all(targets.split(target)):
            advice = "or `defaults: [decode]` to build on another scenario"
            raise ConfigError(f"{file} needs `module: ./file.py:SCENARIO`, {advice}")
        try:
            scenario = targets.load(target)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}{place_of(error)}"
            raise ConfigError(f"{file}: cannot load module {target}: {cause}") from error
        if not isinstance(scenario, Scenario):
            raise ConfigError(f"{file}: module {target} is not a sweeper.Scenario")
        ours = {*RESERVED, *FILE_KEYS, *folders.GROUPS} - LATER_KEYS
        if taken := {*map(str.lower, scenario.params)} & ours:
            raise ConfigError(f"{target}: the parameter name '{taken.pop()}' is taken by sweeper")
        if taken := {*scenario.geometry} & {*RESERVED, *VARIANT, "layers", "left_out"} - {*HEADS}:
            raise ConfigError(f"{target}: the field name '{taken.pop()}' is taken by sweeper")
        return scenario

    def models_with(self, fields: Collection[str]) -> list[str]:
        names = []
        for name in self.names("model"):
            with suppress(ConfigError):  # a faulty file matters only to those who choose it
                names += [name] * (self.model(name).geometry.keys() >= {*fields})
        return names

    def _model(self, name: str) -> Model:
        keys = self.read(f"model/{name}")
        if "defaults" in keys or "${" in repr(keys):
            with hydra_errors():
                config = self.loader.load_configuration(f"model/{name}", [], RunMode.RUN)
                OmegaConf.resolve(config.model)
                keys = folders.unpacked(config.model)
        title, file = keys.pop("name", None) or name, self.file(f"model/{name}")
        return read_model(str(title), keys, lambda key: f"{file}: {key}")


@contextmanager
def hydra_errors() -> Iterator[None]:
    """Hydra's errors as ConfigErrors of one line."""
    try:
        yield
    except RecursionError as error:
        raise ConfigError("a `defaults` list or a ${...} includes itself") from error
    except (HydraException, OmegaConfBaseException) as error:
        if isinstance(error, MissingConfigException) and error.options:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            raise unknown(group, name, error.options, str(error).split(":")[0]) from error
        text = f"{error}\n{error.__cause__ or ''}".split("Config search path")[0]
        raise ConfigError(" ".join([line for line in text.split("\n") if line][:2])) from error
