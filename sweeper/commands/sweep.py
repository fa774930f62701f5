"""`sweeper key=value...`: plan a sweep, and run it."""

from collections.abc import Sequence
from pathlib import Path

from sweeper.commands import dry_run, session
from sweeper.commands.screen import Screen
from sweeper.commands.session import Outcome
from sweeper.config import application, command_line, placement
from sweeper.config.sweep import Sweep
from sweeper.launch import folder as run_folder
from sweeper.launch import multinode
from sweeper.launch.execute import Execution
from sweeper.results.store import RESULTS


def main(argv: list[str]) -> int:
    return sweep(argv).status


def sweep(words: Sequence[str]) -> Outcome:
    line = command_line.parse(words)
    if line.show:
        application.show(line)
        return Outcome(0)
    return application.multirun(line, _run)


def _run(sweep: Sweep) -> Outcome:
    """Hydra's task function."""
    plan, cluster, screen = sweep.plan, sweep.cluster, Screen()
    if sweep.dry_run:
        screen.say(*sweep.notes)
        dry_run.show(plan, screen.console)
        return Outcome(0)

    if not placement.is_slurm(plan.launcher):
        placement.check_gpus(plan)
    folder = sweep.out or Path("outputs", plan.run_id)
    listener = multinode.try_to_lead(cluster) if cluster.nnodes > 1 else None
    if cluster.nnodes > 1 and listener is None:
        if (folder / RESULTS).exists():  # on a shared disk, which the leader is about to refuse
            run_folder.check_unused(folder)
        return session.follow(cluster, plan, sweep.out, sweep.secrets)

    with run_folder.locked(folder):
        run_folder.check_unused(folder)
        run_folder.store_secret_names(sweep.secrets, folder)
        run_folder.save_plan(plan, folder)
        screen.say(*sweep.notes)
        execution = Execution(plan=plan, folder=folder, cluster=cluster, secrets=sweep.secrets)
        return session.lead(execution, sweep.hydra, listener)
