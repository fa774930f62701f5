"""A run's folder: one sweep at a time works in it, and none overwrites another's."""

import errno
import fcntl
import json
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from sweeper.errors import ConfigError
from sweeper.plan.placement import Cluster
from sweeper.plan.plan import PLAN, Plan
from sweeper.results.store import holds_rows

_CLUSTER = "cluster.json"
_JOBS_SHOWN = 200


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("w")
    except OSError as error:
        raise _unwritable(folder, error) from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):  # else the file system has no locks
                raise ConfigError(f"out: another sweep is running in {folder}") from error
        yield


def check_unused(folder: Path) -> None:
    if holds_rows(folder) or (folder / PLAN).exists():
        raise ConfigError(
            f"out: {folder} already holds results: name another folder, or finish that run "
            f"with: {resume_command(folder)}"
        )


def store_plan(plan: Plan, folder: Path) -> None:
    try:
        (folder / "resolved.yaml").write_text(describe(plan), "utf-8")
        plan.save(folder)
    except OSError as error:
        raise _unwritable(folder, error) from error


def describe(plan: Plan) -> str:
    """The resolved config, for people to read. Only plan.jsonl is ever read back."""
    shown: dict[int, dict[str, Any]] = {
        index: job.to_json() | {"shapes": []} for index, job in enumerate(plan.jobs[:_JOBS_SHOWN])
    }
    for case in plan.cases:
        if case.job in shown and len(shown[case.job]["shapes"]) < _JOBS_SHOWN:
            settings = {"dtype": case.dtype, "mode": case.mode, "l2": case.l2, "label": case.label}
            shown[case.job]["shapes"].append(case.given | settings)
    head = {key: value for key, value in vars(plan).items() if key not in ("jobs", "cases")}
    plain = json.loads(json.dumps(head | {"jobs": list(shown.values())}))  # so no YAML aliases
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    text: str = yaml.dump(plain, Dumper=dumper, sort_keys=False, default_flow_style=None, width=100)
    return f"# At most {_JOBS_SHOWN} jobs, and shapes of each, are shown. {PLAN} has all.\n{text}"


def resume_command(folder: Path) -> str:
    active = Path(shutil.which("python") or "").parent == Path(sys.executable).parent
    python = "python" if active else sys.executable  # as under pipx, or in the Makefile's .venv
    return shlex.join([python, "-m", "sweeper", "resume", str(folder)])


def store_cluster(cluster: Cluster, folder: Path) -> None:
    """On every node, so that `resume` needs no more words on one that has no plan."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _CLUSTER).write_text(json.dumps(vars(cluster)))
    except OSError as error:
        raise _unwritable(folder, error) from error


def stored_cluster(folder: Path) -> Cluster | None:
    with suppress(OSError, ValueError):
        return Cluster(**json.loads((folder / _CLUSTER).read_text()))
    return None


def _unwritable(folder: Path, error: OSError) -> ConfigError:
    return ConfigError(f"out: cannot write in {folder}: {error.strerror}")
