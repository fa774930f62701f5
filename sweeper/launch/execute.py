"""Runs the planned points that have no row. A first run, a restart and `resume` are all this."""

import os
import threading
from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from sweeper.launch import multinode
from sweeper.launch.group import NodeSetup
from sweeper.launch.recorder import ResultRecorder
from sweeper.launch.supervisor import GroupSupervisor, Stopped, group_key
from sweeper.plan import placement
from sweeper.plan.plan import Case, Plan
from sweeper.results.schema import FAILED
from sweeper.results.store import holds_rows, read_run


@dataclass(frozen=True, kw_only=True)
class Execution:
    plan: Plan
    folder: Path
    retry_failed: bool = False
    secrets: dict[str, str] = field(default_factory=dict)
    links: Sequence[multinode.Link] = ()  # to the other nodes
    host: str = "127.0.0.1"  # where they reach this one
    progress: Callable[[int, int], None] = lambda done, failed: None
    warn: Callable[[str], None] = print
    meanwhile: Callable[[], object] = lambda: None  # work to do while workers start

    @cached_property
    def earlier_rows(self) -> list[dict[str, object]]:
        """The rows from before that are not to be run again."""
        if not holds_rows(self.folder):
            return []
        table = read_run(self.folder)
        names = ["point_id", "status", "scenario", "backend", "device_name"]
        names += [name for name in table.column_names if name.endswith("_version")]
        rows = table.select(names).to_pylist()
        return [row for row in rows if not (self.retry_failed and row["status"] in FAILED)]

    def run(self, jobs: Collection[int]) -> None:
        plan = self.plan
        recorder = ResultRecorder(plan, self.folder, self.earlier_rows, self.secrets, self.warn)
        with closing(recorder):
            cases = [case.without(recorder.done) for case in plan.cases if case.job in jobs]
            groups: dict[str, list[Case]] = {}  # so that each worker group starts once
            for case in cases:
                if case.points:
                    groups.setdefault(group_key(plan.jobs[case.job]), []).append(case)
            waiting = deque(case for group in groups.values() for case in group)
            if plan.inline and waiting:
                from sweeper.launch.inline import run_inline

                run_inline(recorder, waiting, self.folder, self.secrets)
            elif waiting:
                self._run_groups(recorder, waiting)

    def _run_groups(self, recorder: ResultRecorder, waiting: deque[Case]) -> None:
        stopping = threading.Event()

        def work(index: int) -> None:
            supervisor = GroupSupervisor(
                recorder, self._node(index), stopping, self.meanwhile, self.links, self.host
            )
            try:
                with suppress(Stopped):
                    while not stopping.is_set() and (case := _take(waiting)):
                        supervisor.run(case)
            finally:
                supervisor.stop()

        with ThreadPoolExecutor(self.plan.parallel) as pool:
            try:
                running = {pool.submit(work, index) for index in range(self.plan.parallel)}
                while running:
                    ended, running = wait(running, timeout=0.5, return_when=FIRST_EXCEPTION)
                    self.progress(len(recorder.done), recorder.failures)
                    for supervisor in ended:
                        supervisor.result()
            finally:
                stopping.set()

    def _node(self, index: int) -> NodeSetup:
        plan, env = self.plan, dict(self.secrets)
        if self.links:
            env |= multinode.interface_env(self.links[0], dict(os.environ))
        if plan.parallel == 1:
            return NodeSetup(self.folder, plan.cwd, env)
        if plan.device == "cuda":
            each = max(job.nproc for job in plan.jobs)
            env |= placement.gpus_of_group(index, each, placement.gpu_count(), os.environ)
        return NodeSetup(
            self.folder, plan.cwd, env, log_prefix=f"group{index}-", groups=plan.parallel
        )


def _take(waiting: deque[Case]) -> Case | None:
    with suppress(IndexError):
        return waiting.popleft()
    return None
