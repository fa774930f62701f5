"""A run's folder: its lock, and the files from which a run is resumed.

plan.jsonl has a line for the run, one for each job, and one for each case.
"""

import errno
import fcntl
import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter

from sweeper.config.placement import Cluster
from sweeper.errors import ConfigError
from sweeper.plan.plan import Case, Job, Plan
from sweeper.results.store import PLAN, is_run

OUTPUTS = Path("outputs")  # where a run goes, unless `out` says otherwise

_CLUSTER = "cluster.json"
_SECRET_NAMES = "secret_names.json"
_JOBS_SHOWN = 200
_VERSION = 2  # of the plan


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    with _writing(folder):
        lock = (folder / ".lock").open("w")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):  # else the file system has no locks
                raise ConfigError(f"out: another sweep is running in {folder}") from error
        yield


def check_unused(folder: Path) -> None:
    if is_run(folder):
        advice = f"name another folder, or finish that run with: {resume_command(folder)}"
        raise ConfigError(f"out: {folder} already holds results: {advice}")


def _describe(plan: Plan) -> str:
    """The resolved config, for people to read. Only plan.jsonl is ever read back."""
    jobs: list[dict[str, Any]] = [vars(job) | {"shapes": []} for job in plan.jobs[:_JOBS_SHOWN]]
    for case in plan.cases:
        if case.job < len(jobs) and len(shapes := jobs[case.job]["shapes"]) < _JOBS_SHOWN:
            shapes.append(case.given | {k: vars(case)[k] for k in ("dtype", "mode", "l2", "label")})
    shown = {key: value for key, value in vars(plan).items() if key != "cases"} | {"jobs": jobs}
    plain = json.loads(json.dumps(shown, default=vars))  # which leaves no YAML aliases
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    text: str = yaml.dump(plain, Dumper=dumper, sort_keys=False, default_flow_style=None, width=100)
    return f"# At most {_JOBS_SHOWN} jobs, and shapes of each, are shown. {PLAN} has all.\n{text}"


def save_plan(plan: Plan, folder: Path) -> None:
    """The file appears whole or not at all."""
    head = vars(plan) | {"version": _VERSION, "jobs": len(plan.jobs), "cases": len(plan.cases)}
    with _writing(folder), (partial := folder / f".{PLAN}.partial").open("w") as file:
        (folder / "resolved.yaml").write_text(_describe(plan), "utf-8")
        file.writelines(f"{json.dumps(x, default=vars)}\n" for x in (head, *plan.jobs, *plan.cases))
        file.flush()
        os.fsync(file.fileno())
        partial.replace(folder / PLAN)


def load_plan(folder: Path) -> Plan:
    path = folder / PLAN
    try:
        with path.open() as file:
            lines = map(json.loads, file)
            head = next(lines)
            if (version := head.pop("version")) > _VERSION:
                raise ConfigError(f"{path} was written by a newer sweeper: upgrade sweeper")
            jobs = [next(lines) for _ in range(head.pop("jobs"))]
            if version == 1:
                _migrate_from_1(head, jobs)
            read_case = TypeAdapter(Case).validate_python
            cases = [read_case(next(lines)) for _ in range(head.pop("cases"))]
            return Plan(**head, jobs=TypeAdapter(list[Job]).validate_python(jobs), cases=cases)
    except OSError as error:
        raise ConfigError(f"{folder} is not a run's folder: {path}: {error.strerror}") from error
    except ConfigError:
        raise
    except (StopIteration, ValueError, LookupError, TypeError, AttributeError) as error:
        raise ConfigError(f"{path} is cut short or damaged") from error


def stored_run_id(folder: Path) -> str:
    """Empty if it cannot be told."""
    with suppress(OSError, ValueError, LookupError), (folder / PLAN).open() as file:
        return str(json.loads(file.readline())["run_id"])
    return ""


def count_points(folder: Path) -> int:
    """Those of its plan, or 0 if they cannot be told. A report needs no more of the plan."""
    with suppress(OSError, ValueError), (folder / PLAN).open() as file:
        return sum(len(json.loads(line).get("points", ())) for line in file)
    return 0


def _migrate_from_1(head: dict[str, Any], jobs: list[dict[str, Any]]) -> None:
    head["cases"] = head.pop("races")
    if config_dir := head.pop("config_dir"):
        for job in jobs:
            job["rerun"][:0] = ["--config-dir", config_dir]


def resume_command(folder: Path) -> str:
    active = Path(shutil.which("python") or "").parent == Path(sys.executable).parent
    python = "python" if active else sys.executable  # as under pipx, or in the Makefile's .venv
    return shlex.join([python, "-m", "sweeper", "resume", str(folder)])


def store_cluster(cluster: Cluster, folder: Path) -> None:
    """On every node, so that `resume` needs no more words on one that has no plan."""
    with _writing(folder):
        (folder / _CLUSTER).write_text(json.dumps(vars(cluster)))


def stored_cluster(folder: Path) -> Cluster | None:
    with suppress(OSError, ValueError):
        return Cluster(**json.loads((folder / _CLUSTER).read_text()))
    return None


def store_secret_names(names: Iterable[str], folder: Path) -> None:
    """So that `resume` can ask for their values, which no file holds."""
    if names := sorted(names):
        with _writing(folder):
            (folder / _SECRET_NAMES).write_text(json.dumps(names))


def stored_secret_names(folder: Path) -> list[str]:
    with suppress(OSError, ValueError):
        return list(json.loads((folder / _SECRET_NAMES).read_text()))
    return []


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise ConfigError(f"out: cannot write in {folder}: {error.strerror}") from error
