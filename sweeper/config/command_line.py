"""A sweep's command line: Hydra's flags, and the overrides that Hydra is given for it."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sweeper.config import hydra_patches, origins, overrides
from sweeper.config.catalog import Catalog
from sweeper.config.folders import PRIMARY, Folder
from sweeper.config.overrides import Override, literal
from sweeper.errors import ConfigError, brief
from sweeper.plan.axes import expand


@dataclass(frozen=True)
class CommandLine:
    words: list[str]  # in Hydra's grammar
    folders: list[Folder]
    config_name: str
    show: list[str]  # the flags with which Hydra prints something, and runs nothing

    def for_multirun(self, catalog: Catalog) -> list[str]:
        """The overrides of Hydra's first composition, which it passes on to the sweeper.

        That composition skips sweeps, so it also gets the first name of each swept group: a
        scenario may choose the launcher. It gets no deletion, as its key may be another scenario's.
        """
        hydra, deletions, given = overrides.read_words(self.words, catalog)
        firsts = [one.words()[0] for one in given.values() if one.is_group]
        origins.read_files(catalog, [*hydra, *firsts])  # Hydra would act on what this refuses
        words = dict.fromkeys([*firsts, *(override.word() for override in given.values())])
        return [*hydra, f"hydra.sweeper.delete={literal([*deletions.values()])}", *words]

    def for_showing(self, catalog: Catalog) -> Iterator[list[str]]:
        """The overrides for each choice of the swept groups. Any other sweep shows as its text."""
        hydra, deletions, given = overrides.read_words(self.words, catalog)
        words = [_shown(override) for override in given.values() if not override.is_group]
        for choice in expand({key: one.words() for key, one in given.items() if one.is_group}):
            yield [*hydra, *choice.values(), *deletions.values(), *words]


def parse(argv: Sequence[str]) -> CommandLine:
    hydra_patches.keep_asserts()
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    add, show = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("--multirun", "-m", action="store_true")
    add("--run", "-r", action="store_true")
    add("--config-path", "-cp", action="append", default=[])
    add("--config-dir", "-cd", action="append", default=[])
    add("--config-name", "-cn", default=PRIMARY)
    add("--package", "-p")
    add("--resolve", action="store_true")
    show("--cfg", "-c", nargs="?", const="job", choices=["job", "hydra", "all"])
    topics = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]
    show("--info", "-i", nargs="?", const="all", choices=topics)
    show("--hydra-help", action="store_true")
    show("--shell-completion", "-sc", action="store_true")
    try:
        flags, words = parser.parse_known_args(argv)
    except argparse.ArgumentError as error:
        raise ConfigError(str(error)) from error
    if others := [word.partition("=")[0] for word in words if word.startswith("-")]:
        raise ConfigError(f"{others[0]} is not supported: see --help")
    if (flags.resolve or flags.package) and not flags.cfg:
        raise ConfigError("--resolve and --package go with --cfg job, --cfg hydra or --cfg all")

    folders = [("--config-path", name) for name in flags.config_path]
    folders += [("--config-dir", name) for name in flags.config_dir]
    for flag, name in folders:
        if not name or not Path(name).is_dir():
            raise ConfigError(f"{flag}: {brief(name)} is not a folder")
    names = ("cfg", "info", "hydra-help", "shell-completion", "package", "resolve")
    given = {f"--{name}": getattr(flags, name.replace("-", "_")) for name in names}
    shown = [flag if value is True else f"{flag}={value}" for flag, value in given.items() if value]
    if not flags.shell_completion:
        words = overrides.respell(words) + ["hydra.sweeper.multirun=true"] * flags.multirun
    return CommandLine(words, folders, flags.config_name.removesuffix(".yaml"), shown)


def _shown(override: Override) -> str:
    if override.holds_secret:
        return override.word("hidden")
    return override.word(literal(override.text) if override.values[1:] else None)
