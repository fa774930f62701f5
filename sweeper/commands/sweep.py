"""`sweeper key=value...`: plan a sweep, and run it."""

import shlex
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from sweeper import targets
from sweeper.commands import dry_run, session
from sweeper.commands.screen import Screen
from sweeper.commands.session import Outcome
from sweeper.config import application, command_line, placement
from sweeper.config.functions import Functions
from sweeper.config.keywords import as_words
from sweeper.config.overrides import key_of
from sweeper.config.sweep import Sweep
from sweeper.errors import ConfigError
from sweeper.launch import folder as run_folder
from sweeper.launch import multinode
from sweeper.launch.execute import Execution
from sweeper.results.store import RESULTS


def main(argv: list[str]) -> int:
    return sweep(argv).status


def from_python(overrides: str | Sequence[str], keywords: Mapping[str, Any]) -> Outcome:
    words = shlex.split(overrides) if isinstance(overrides, str) else list(overrides)
    targets.forget()  # this process may have planned an earlier state of the user's files
    with tempfile.TemporaryDirectory(prefix="sweeper-") as scratch:
        functions = Functions(Path(scratch))
        words += as_words(keywords, functions)
        return sweep(as_step(words[1:]) if words[:1] == ["step"] else words, functions)


def as_step(words: Sequence[str]) -> list[str]:
    if "scenario" in map(key_of, words):
        raise ConfigError("step chooses its own scenarios: leave scenario= out")
    return ["scenario=step", *words]


def sweep(words: Sequence[str], functions: Functions | None = None) -> Outcome:
    line = command_line.parse(words)
    if line.show:
        application.show(line)
        return Outcome(0)
    return application.multirun(line, partial(_run, functions))


def _run(functions: Functions | None, sweep: Sweep) -> Outcome:
    """Hydra's task function."""
    plan, cluster, screen = sweep.plan, sweep.cluster, Screen()
    if sweep.dry_run:
        screen.say(*sweep.notes)
        dry_run.show(plan, screen.console)
        return Outcome(0)

    if functions and cluster.nnodes > 1:
        raise ConfigError("a function cannot reach other nodes: give it as file.py:function")
    if not placement.is_slurm(plan.launcher):
        placement.check_gpus(plan)
    folder = sweep.out or run_folder.OUTPUTS / plan.run_id
    listener = multinode.try_to_lead(cluster) if cluster.nnodes > 1 else None
    if cluster.nnodes > 1 and listener is None:
        if (folder / RESULTS).exists():  # on a shared disk, which the leader is about to refuse
            run_folder.check_unused(folder)
        return session.follow(cluster, plan, sweep.out, sweep.secrets)

    with run_folder.locked(folder):
        run_folder.check_unused(folder)
        plan = functions.moved(plan, folder) if functions else plan
        run_folder.store_secret_names(sweep.secrets, folder)
        run_folder.save_plan(plan, folder)
        screen.say(*sweep.notes)
        execution = Execution(plan=plan, folder=folder, cluster=cluster, secrets=sweep.secrets)
        return session.lead(execution, sweep.hydra, listener)
