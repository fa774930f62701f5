"""`sweeper resume RUN`: run the points of a stored plan that have no row."""

import argparse
from dataclasses import replace
from pathlib import Path

from sweeper import targets
from sweeper.commands import session
from sweeper.commands.screen import Screen
from sweeper.errors import ConfigError
from sweeper.launch import folder as run_folder
from sweeper.launch import multinode
from sweeper.plan import limits, placement, values
from sweeper.plan.plan import PLAN, Plan
from sweeper.results.store import RESULTS

_KEYS = ("timeout", "parallel", "nnodes", "rdzv_endpoint")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("sweeper resume", description="Run what has no row yet.")
    parser.add_argument("run", metavar="RUN", type=Path, help="the run's folder")
    parser.add_argument("--retry-failed", action="store_true", help="run the failed points too")
    parser.add_argument("keys", nargs="*", default=[], metavar="key=value", help=", ".join(_KEYS))
    arguments = parser.parse_intermixed_args(argv)
    folder = arguments.run.parent if arguments.run.name == RESULTS else arguments.run
    keys = {key: value for key, _, value in (word.partition("=") for word in arguments.keys)}
    if others := [key for key in keys if key not in _KEYS]:
        raise ConfigError(
            f"resume runs the stored plan: it takes {', '.join(_KEYS)}, not {others[0]}"
        )

    screen = Screen()
    cluster = _cluster(folder, keys)
    # A node with no plan cannot lead, and needs none to follow.
    plan = Plan.load(folder) if cluster.nnodes == 1 or (folder / PLAN).exists() else None
    listener = multinode.try_to_lead(cluster) if plan and cluster.nnodes > 1 else None
    if plan is None or (cluster.nnodes > 1 and listener is None):
        return session.follow(cluster, plan, folder, {}, screen).status

    plan = _relocate(_amend(plan, keys, cluster))
    if plan.device == "cuda" and not placement.is_slurm(plan.launcher):
        if not placement.gpu_count():
            raise ConfigError(f"{folder} was planned for a GPU, and this device is a CPU")
        placement.check_gpus(plan)
    with run_folder.locked(folder):
        retry = arguments.retry_failed
        return session.lead(plan, folder, cluster, listener, screen, retry_failed=retry).status


def _cluster(folder: Path, keys: dict[str, str]) -> placement.Cluster:
    stored = run_folder.stored_cluster(folder)
    nnodes = keys.get("nnodes", stored.nnodes if stored else None)
    from_slurm = placement.srun_nodes() > 1  # other nodes, most likely
    endpoint = stored.endpoint if stored and not from_slurm else None
    return placement.read_cluster(nnodes, keys.get("rdzv_endpoint", endpoint))


def _amend(plan: Plan, keys: dict[str, str], cluster: placement.Cluster) -> Plan:
    if cluster.nnodes != plan.jobs[0].nnodes:
        raise ConfigError(f"the run was planned for nnodes={plan.jobs[0].nnodes}: resume it so")
    if plan.is_queued and keys:
        raise ConfigError(f"{next(iter(keys))} cannot change: the launcher's jobs read the plan")
    if "timeout" in keys:
        timeout = values.positive(keys["timeout"], "timeout", maximum=limits.TIMEOUT)
        plan = replace(plan, jobs=[replace(job, timeout=timeout) for job in plan.jobs])
    if "parallel" in keys:
        parallel = values.count(keys["parallel"], "parallel", 1, limits.RANKS_PER_NODE)
        plan = replace(plan, parallel=parallel)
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
