"""`sweeper resume RUN`: run the points of a stored plan that have no row."""

import argparse
import os
from dataclasses import replace
from pathlib import Path

from sweeper import targets
from sweeper.commands import session
from sweeper.commands.screen import Screen
from sweeper.config import application, placement, settings, values
from sweeper.errors import ConfigError
from sweeper.launch import folder as run_folder
from sweeper.launch import multinode
from sweeper.launch.execute import Execution
from sweeper.launch.folder import load_plan
from sweeper.plan.plan import Plan
from sweeper.results.store import PLAN, RESULTS

_KEYS = ("timeout", "parallel", "nnodes", "rdzv_endpoint")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("sweeper resume", description="Run what has no row yet.")
    parser.add_argument("run", metavar="RUN", type=Path, help="the run's folder")
    parser.add_argument("--retry-failed", action="store_true", help="run the failed points too")
    takes = f"{', '.join(_KEYS)}, env.NAME for a secret that the run was given"
    parser.add_argument("keys", nargs="*", default=[], metavar="key=value", help=takes)
    arguments = parser.parse_intermixed_args(argv)
    folder = arguments.run.parent if arguments.run.name == RESULTS else arguments.run
    keys = {key: value for key, _, value in (word.partition("=") for word in arguments.keys)}
    names = run_folder.stored_secret_names(folder)
    secrets = {name: keys.pop(f"env.{name}") for name in names if f"env.{name}" in keys}
    if others := [key for key in keys if key not in _KEYS]:
        raise ConfigError(f"a stored plan takes {takes}, and not {others[0]}")
    if missing := [name for name in names if name not in os.environ | secrets]:
        advice = f"export it, or add env.{missing[0]}=VALUE"
        Screen().warn(f"Warning: the run had {', '.join(missing)}, which no file holds: {advice}.")

    cluster = _cluster(folder, keys)
    # A node with no plan cannot lead, and needs none to follow.
    plan = load_plan(folder) if cluster.nnodes == 1 or (folder / PLAN).exists() else None
    listener = multinode.try_to_lead(cluster) if plan and cluster.nnodes > 1 else None
    if plan is None or (cluster.nnodes > 1 and listener is None):
        return session.follow(cluster, plan, folder, secrets).status

    plan = _relocate(_amend(plan, keys, cluster))
    if plan.device == "cuda" and not placement.is_slurm(plan.launcher):
        if not placement.gpu_count():
            raise ConfigError(f"{folder} was planned for a GPU, and this device is a CPU")
        placement.check_gpus(plan)
    execution = Execution(plan, folder, arguments.retry_failed, cluster, secrets)
    with run_folder.locked(folder), application.bare_context() as hydra:
        return session.lead(execution, hydra, listener).status


def _cluster(folder: Path, keys: dict[str, str]) -> placement.Cluster:
    stored = run_folder.stored_cluster(folder)
    nnodes = keys.get("nnodes", stored.nnodes if stored else None)
    from_slurm = placement.srun_nodes() > 1  # which has most likely given it other nodes
    endpoint = stored.endpoint if stored and not from_slurm else None
    return placement.read_cluster(nnodes, keys.get("rdzv_endpoint", endpoint))


def _amend(plan: Plan, keys: dict[str, str], cluster: placement.Cluster) -> Plan:
    if cluster.nnodes != plan.jobs[0].nnodes:
        raise ConfigError(f"the run was planned for nnodes={plan.jobs[0].nnodes}: resume it so")
    if plan.is_queued and keys:
        raise ConfigError(f"{next(iter(keys))} cannot change: the launcher's jobs read the plan")
    if "timeout" in keys:
        timeout = values.read(settings.Timeout, keys["timeout"], "timeout")
        plan = replace(plan, jobs=[replace(job, timeout=timeout) for job in plan.jobs])
    if "parallel" in keys:
        plan = replace(plan, parallel=values.read(settings.Ranks, keys["parallel"], "parallel"))
        placement.check_keys(plan)
    return plan


def _relocate(plan: Plan) -> Plan:
    """Where the folder that a run began in is gone, the current one takes its place."""
    if Path(plan.cwd).is_dir():
        return plan
    named = {job.module for job in plan.jobs}
    named |= {backend.target for job in plan.jobs for backend in job.backends if backend.target}
    for file in map(targets.file_of, sorted(named)):
        if file and not file.exists():
            raise ConfigError(f"{plan.cwd} is gone: resume from the folder that now holds {file}")
    return replace(plan, cwd=str(Path.cwd()))
