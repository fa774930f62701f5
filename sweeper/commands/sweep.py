"""`sweeper key=value...`: plan a sweep, and run it."""

from collections.abc import Sequence
from pathlib import Path

from sweeper.commands import dry_run, session
from sweeper.commands.outcome import Outcome
from sweeper.commands.screen import Screen
from sweeper.launch import folder as run_folder
from sweeper.launch import multinode
from sweeper.plan import overrides, placement
from sweeper.plan.build import build
from sweeper.results.store import RESULTS


def main(argv: list[str]) -> int:
    return sweep(argv).status


def sweep(words: Sequence[str]) -> Outcome:
    parsed = overrides.parse(words)
    request = build(parsed)
    plan, screen = request.plan, Screen()
    if parsed.show_config:
        print(run_folder.describe(plan), end="")
        return Outcome(0)
    if request.dry_run:
        screen.say(*request.notes)
        dry_run.show(plan, screen.console)
        return Outcome(0)

    if not placement.is_slurm(plan.launcher):
        placement.check_gpus(plan)
    folder = request.out or Path("outputs", plan.run_id)
    listener = multinode.try_to_lead(request.cluster) if request.cluster.nnodes > 1 else None
    if request.cluster.nnodes > 1 and listener is None:
        if (folder / RESULTS).exists():  # on a shared disk, which the leader is about to refuse
            run_folder.check_unused(folder)
        return session.follow(request.cluster, plan, request.out, request.secrets, screen)

    with run_folder.locked(folder):
        run_folder.check_unused(folder)
        run_folder.store_plan(plan, folder)
        screen.say(*request.notes)
        return session.lead(
            plan, folder, request.cluster, listener, screen, secrets=request.secrets
        )
