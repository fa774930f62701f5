"""A stored plan that is being run. A first run, a restart and `resume` all run what has no row."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from hydra_plugins.sweeper import TorchrunLauncher
from sweeper.config import placement
from sweeper.launch import multinode
from sweeper.launch.folder import load_plan
from sweeper.launch.group import NodeSetup
from sweeper.launch.signals import interruptible
from sweeper.plan.plan import Case, Plan
from sweeper.results.schema import FAILED, Row
from sweeper.results.store import read_run


@dataclass(frozen=True)
class Execution:
    """The task function that a launcher is given. Only paths travel with it when it is pickled."""

    plan: Plan
    folder: Path
    retry_failed: bool = False
    cluster: placement.Cluster = field(default_factory=placement.Cluster)
    secrets: dict[str, str] = field(default_factory=dict)
    links: Sequence[multinode.Link] = ()  # to the other nodes
    progress: Callable[[int, int], None] = lambda done, failed: None

    def __call__(self, config: DictConfig) -> None:
        """One job by itself, as another launcher than ours runs it."""
        placement.check_gpus(self.plan)
        with interruptible():  # Slurm's SIGTERM ends the ranks too, and that is no backend's fault
            TorchrunLauncher.run_jobs(self, {config.job})

    def __reduce__(self) -> tuple[Any, ...]:
        return _load, (self.folder.resolve(), self.plan.cwd, self.retry_failed)

    @cached_property
    def earlier_rows(self) -> list[Row]:
        """The rows from before that are not to be run again."""
        table = read_run(self.folder)
        names = ["point_id", "status", "scenario", "backend", "device_name"]
        rows = table.select(names + [n for n in table.column_names if n.endswith("_version")])
        return [r for r in rows.to_pylist() if not (self.retry_failed and r["status"] in FAILED)]

    @cached_property
    def open_cases(self) -> list[Case]:
        done = {row["point_id"] for row in self.earlier_rows}
        return [case for case in self.plan.cases if not done.issuperset(case.points)]

    def node_setup(self, group: int) -> NodeSetup:
        """For one of the `parallel` worker groups."""
        plan, env = self.plan, dict(self.secrets)
        if self.links:
            env |= multinode.interface_env(self.links[0])
        if plan.parallel > 1 and plan.device == "cuda":
            each = max(job.nproc for job in placement.running(plan))
            env |= placement.gpus_of_group(group, each, placement.gpu_count(), os.environ)
        prefix = f"group{group}-" * (plan.parallel > 1)
        return NodeSetup(self.folder, plan.cwd, env, 0, self.cluster.host, prefix, plan.parallel)


def _load(folder: Path, cwd: str, retry_failed: bool) -> Execution:
    return Execution(replace(load_plan(folder), cwd=cwd), folder, retry_failed)
