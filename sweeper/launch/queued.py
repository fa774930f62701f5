"""Jobs that another launcher, such as submitit's, runs one by one, here or through Slurm.

Each job reads the stored plan and appends to a journal of its own in the run's folder.
"""

import os
import queue
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from hydra.core.utils import JobReturn, JobStatus
from omegaconf import DictConfig

from sweeper.errors import RunError
from sweeper.launch.execute import Execution
from sweeper.launch.signals import interruptible
from sweeper.plan import placement
from sweeper.plan.plan import Plan
from sweeper.results.schema import FAILED
from sweeper.results.store import read_run

_POLL = 10  # seconds
_MISSED = 90


@dataclass(frozen=True)
class JobTask:
    """Hydra's task function. Only the run's folder travels with it when it is pickled."""

    execution: Execution

    def __call__(self, config: DictConfig) -> None:
        placement.check_gpus(self.execution.plan)
        with interruptible():  # Slurm's SIGTERM ends the ranks too, and that is no backend's fault
            self.execution.run({config.job})

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_task, (self.execution.folder.resolve(), self.execution.retry_failed)


def _load_task(folder: Path, retry_failed: bool) -> JobTask:
    return JobTask(Execution(plan=Plan.load(folder), folder=folder, retry_failed=retry_failed))


def supervise(launch: Callable[[], Sequence[JobReturn]], execution: Execution) -> None:
    """Show progress while `launch` waits for its jobs, and end them if this run is interrupted."""
    outcome: queue.Queue[Sequence[JobReturn] | Exception] = queue.Queue()

    def wait() -> None:
        try:
            outcome.put(launch())
        except Exception as error:
            outcome.put(error)

    os.environ.update(execution.secrets)  # jobs inherit it
    older = _slurm_jobs(execution)
    threading.Thread(target=wait, daemon=True).start()
    try:
        last_seen = time.monotonic()
        while (result := _get(outcome)) is None:
            jobs = _slurm_jobs(execution) - older
            if not jobs or _are_queued(jobs):
                last_seen = time.monotonic()
            elif (
                time.monotonic() > last_seen + _MISSED
            ):  # with no accounting, it would wait for ever
                raise RunError(f"Slurm's jobs ended with no result: see {execution.folder}/hydra")
            statuses = read_run(execution.folder)["status"].to_pylist()
            execution.progress(len(statuses), sum(status in FAILED for status in statuses))
        if isinstance(result, Exception):  # the launcher gives up at the first job that is lost
            while (jobs := _slurm_jobs(execution) - older) and _are_queued(jobs):
                time.sleep(_POLL)
            raise RunError(f"a job failed: {result}")
    except KeyboardInterrupt:
        if jobs := _slurm_jobs(execution) - older:
            subprocess.run(["scancel", "--quiet", *jobs], check=False)
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if "submitit" in " ".join(child.cmdline()):
                    child.kill()
        raise
    for job in result:
        if job.status is JobStatus.FAILED:
            raise RunError(f"a job failed: {job._return_value}")


def _get(outcome: queue.Queue[Any]) -> Any:
    with suppress(queue.Empty):
        return outcome.get(timeout=_POLL)
    return None


def _slurm_jobs(execution: Execution) -> set[str]:
    """submitit makes a folder for each job, named by its id."""
    if not placement.is_slurm(execution.plan.launcher):
        return set()
    names = (path.name.split("_")[0] for path in (execution.folder / "hydra/.submitit").glob("*"))
    return {name for name in names if name.isdigit()}


def _are_queued(jobs: set[str]) -> bool:
    """Whether any is waiting or running. A controller that does not answer counts as yes."""
    words = ["squeue", "--noheader", "--me", "--format=%F"]
    answer = subprocess.run(words, capture_output=True, text=True, check=False)
    return answer.returncode != 0 or bool(jobs & set(answer.stdout.split()))
