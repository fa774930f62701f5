"""Hands a plan's jobs to the Hydra launcher that it names. A job's one override is its number.

Another launcher than ours, such as submitit's, runs the jobs one by one, here or through Slurm.
Each then reads the stored plan, and appends to a journal of its own in the run's folder.
"""

import os
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

import psutil
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.types import HydraContext, RunMode

from sweeper.config import placement
from sweeper.config.overrides import escaped, literal
from sweeper.errors import RunError
from sweeper.launch.execute import Execution
from sweeper.results.schema import FAILED
from sweeper.results.store import read_run

_POLL = 10  # seconds
_MISSED = 90  # seconds after the last job has left Slurm's queue; submitit could wait for ever
_SUBMITIT_FOLDER = "${hydra.sweep.dir}/.submitit"


def launch(execution: Execution, hydra: HydraContext) -> None:
    """Run the jobs that have points with no row. No user's config is read again."""
    plan, jobs = execution.plan, sorted({case.job for case in execution.open_cases})
    if not jobs:
        return
    folder = f"hydra.sweep.dir={literal(escaped(str(execution.folder.resolve() / 'hydra')))}"
    config = hydra.config_loader.load_configuration(None, [folder], RunMode.MULTIRUN)
    config.hydra.launcher = _with_shared_log_folder(plan.launcher)
    launcher = Plugins.instance().instantiate_launcher(hydra, execution, config)
    overrides = [[f"+job={job}"] for job in jobs]
    if plan.is_queued:
        _supervise(lambda: launcher.launch(overrides, initial_job_idx=0), execution)
    else:
        launcher.launch(overrides, initial_job_idx=0)


def _with_shared_log_folder(launcher: Mapping[str, Any]) -> dict[str, Any]:
    """Local jobs log to one folder, in files that are named by job.

    By default each has a folder of its own, which submitit makes only after it has started the job.
    On a busy machine the job can get there first, and then dies as it opens its log.
    """
    is_local = launcher["_target_"].endswith("LocalLauncher")
    if is_local and launcher.get("submitit_folder") == f"{_SUBMITIT_FOLDER}/%j":
        return {**launcher, "submitit_folder": _SUBMITIT_FOLDER}
    return dict(launcher)


def _supervise(launch: Callable[[], Sequence[JobReturn]], execution: Execution) -> None:
    """Show progress while `launch` waits for its jobs, and end them if this run is interrupted."""
    finished: Future[object] = Future()

    def wait_for_jobs() -> None:  # in a daemon thread, as nothing can interrupt it
        try:
            finished.set_result([job.return_value for job in launch()])
        except Exception as error:
            finished.set_exception(error)

    os.environ.update(execution.secrets)  # jobs inherit it
    older, last_seen = _slurm_jobs(execution), time.monotonic()
    threading.Thread(target=wait_for_jobs, daemon=True).start()
    try:
        while not wait([finished], _POLL).done:
            if not (jobs := _slurm_jobs(execution) - older) or _are_queued(jobs):
                last_seen = time.monotonic()
            elif time.monotonic() > last_seen + _MISSED:
                raise RunError(f"Slurm's jobs ended with no result: see {execution.folder}/hydra")
            statuses = read_run(execution.folder)["status"].to_pylist()
            execution.progress(len(statuses), sum(status in FAILED for status in statuses))
        if error := finished.exception():  # the launcher gives up at the first job that is lost
            while (jobs := _slurm_jobs(execution) - older) and _are_queued(jobs):
                time.sleep(_POLL)
            raise RunError(f"a job failed: {error}")
    except KeyboardInterrupt:
        if jobs := _slurm_jobs(execution) - older:
            subprocess.run(["scancel", "--quiet", *jobs], check=False)
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if any(word.startswith("submitit.") for word in child.cmdline()):
                    child.kill()
        raise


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
