"""sweeper as a Hydra application: the call of `hydra.main`, and the state that it needs."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import JobRuntime, env_override
from hydra.experimental.callback import Callback
from hydra.types import HydraContext, TaskFunction

from sweeper.config import command_line
from sweeper.config.catalog import Catalog, hydra_errors
from sweeper.config.command_line import CommandLine
from sweeper.config.folders import NAMED_FOLDERS
from sweeper.config.origins import Incomplete
from sweeper.config.sweep import Sweep
from sweeper.errors import ConfigError

T = TypeVar("T")

_CONF, _VERSION_BASE = "sweeper.conf", "1.3"
_ONE_AT_A_TIME = threading.RLock()  # Hydra keeps its state in globals


def multirun(line: CommandLine, task: Callable[[Sweep], T]) -> T:
    """Hydra composes, PlanSweeper plans, and `task` is given the plan."""
    results = []
    with open_catalog(line) as catalog:
        argv = ["--multirun", *line.for_multirun(catalog)]
        _main(line, argv, lambda sweep: results.append(task(sweep)))
    return results[0]


def show(line: CommandLine) -> None:
    """--cfg, --info, --hydra-help and shell completion, all of which Hydra prints."""
    if line.show[0] == "--shell-completion":
        _complete(line)
        return
    is_config = line.show[0].startswith("--cfg")
    if is_config:
        with suppress(Incomplete):
            multirun(line, lambda _: None)  # a config that would be refused is refused here too
    with open_catalog(line) as catalog:
        for index, words in enumerate(list(line.for_showing(catalog))[: None if is_config else 1]):
            print("---\n" * bool(index), end="")
            _main(line, [*words, *line.show])


@contextmanager
def open_catalog(line: CommandLine) -> Iterator[Catalog]:
    """A caller of `sweeper.run` may be a Hydra application too. It gets its own state back."""
    state, job = GlobalHydra.instance(), JobRuntime.instance()
    with _ONE_AT_A_TIME:
        outer, base, name = state.hydra, hydra.version.getbase(), job.get("name")
        named = NAMED_FOLDERS.set(line.folders)
        try:
            state.clear()
            hydra.initialize_config_module(_CONF, version_base=_VERSION_BASE)
            catalog = Catalog(state.config_loader(), line.config_name)
            if not catalog.file(line.config_name):
                places = ", ".join(source.path for source in catalog.sources)
                raise ConfigError(f"--config-name: there is no {line.config_name}.yaml in {places}")
            yield catalog
        finally:
            NAMED_FOLDERS.reset(named)
            state.hydra = outer
            hydra.version.setbase(str(base) if hasattr(base, "major") else _VERSION_BASE)
            job.set("name", name)


@contextmanager
def bare_context() -> Iterator[HydraContext]:
    """What a launcher needs of Hydra, for a plan that was stored and needs no composing."""
    with open_catalog(command_line.parse([])) as catalog:
        yield HydraContext(catalog.loader, cast(Any, Callback()))


def _main(line: CommandLine, argv: Sequence[str], task: TaskFunction = lambda _: None) -> None:
    """`hydra.main` reads sys.argv, and without HYDRA_FULL_ERROR turns any error into exit(1)."""
    GlobalHydra.instance().clear()
    outer, sys.argv = sys.argv, ["sweeper", *argv]
    try:
        with env_override({"HYDRA_FULL_ERROR": "1"}), hydra_errors():
            hydra.main(f"pkg://{_CONF}", line.config_name, _VERSION_BASE)(task)()
    finally:
        sys.argv = outer


def _complete(line: CommandLine) -> None:
    """Hydra composes the words before the cursor, so they must be in its grammar by then."""
    *before, last = os.environ.get("COMP_LINE", "").split(" ")
    with suppress(ConfigError):  # a line that is half typed gets no suggestions, and no error
        typed = command_line.parse([word for word in before[1:] if word])
        with open_catalog(typed) as catalog:
            words = [word for word in next(typed.for_showing(catalog)) if " " not in word]
            with env_override({"COMP_LINE": " ".join(["sweeper", *words, last])}):
                _main(typed, [*line.words, *line.show])
