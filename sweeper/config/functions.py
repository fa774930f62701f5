"""Functions that `sweeper.run` is given as backends. Each becomes a file in the run's folder.

From there on it is a backend like any other, for workers, for `resume` and for a row's `rerun`.
"""

import os
import re
import shutil
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sweeper.config.overrides import literal
from sweeper.errors import ConfigError
from sweeper.masking import Mask
from sweeper.plan.plan import Backend, Plan
from sweeper.results.store import writing

FOLDER = "functions"

_LIMIT = 64 * 2**20  # bytes
_FILE = '''\
"""A function that sweeper.run was given, with all that it refers to."""

import sys

import sweeper
from sweeper.pickling import loads

if sys.version_info[:2] != {python}:
    raise sweeper.Unavailable("it was pickled by Python {python[0]}.{python[1]}, and needs that")
sys.path[:0] = [folder for folder in {path!r} if folder not in sys.path]
prepare = loads({pickled!r})
'''


class Functions:
    """The files wait in `scratch` until the run has a folder."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._mask = scratch, Mask(os.environ)
        self._files: dict[int, Path] = {}  # by the id of the function

    def __bool__(self) -> bool:
        return bool(self._files)

    def target(self, function: Callable[..., Any]) -> str:
        if id(function) not in self._files:
            name = re.sub(r"\W", "_", name_of(function), flags=re.ASCII)[:60]
            file = self._scratch / f"{len(self._files) + 1}-{name}.py"  # which no import can mean
            python, path = sys.version_info[:2], [folder for folder in sys.path if folder]
            with writing(file):
                text = _FILE.format(python=python, path=path, pickled=self._pickled(function))
                file.write_text(text, "utf-8")
            self._files[id(function)] = file
        return _target(self._files[id(function)])

    def moved(self, plan: Plan, run: Path) -> Plan:
        """Copies the files into the folder `run`, and returns the plan that names them there."""
        with writing(run / FOLDER):
            shutil.copytree(self._scratch, run / FOLDER, dirs_exist_ok=True)
        targets = {_target(old): _target(run / FOLDER / old.name) for old in self._files.values()}

        def repointed(backend: Backend) -> Backend:
            if backend.target is None or (target := targets.get(backend.target)) is None:
                return backend
            spelling = backend.spelling.replace(literal(backend.target), literal(target))
            return replace(backend, target=target, spelling=spelling)

        jobs = [replace(job, backends=[*map(repointed, job.backends)]) for job in plan.jobs]
        return replace(plan, jobs=jobs)

    def _pickled(self, function: Callable[..., Any]) -> bytes:
        from sweeper.pickling import dumps  # only a sweep with functions pays for its imports

        subject, advice = f"backends: {name_of(function)}", "make that inside the function"
        try:
            pickled = dumps(function)
        except Exception as error:  # an object's own __reduce__ may raise anything
            cause = f"something that cannot be sent to a worker ({type(error).__name__}: {error})"
            raise ConfigError(f"{subject} refers to {cause}: {advice}") from error
        if len(pickled) > _LIMIT:
            raise ConfigError(f"{subject} refers to over {_LIMIT >> 20} MiB of data: {advice}")
        if secret := self._mask.find(pickled.decode(errors="replace")):
            cause = f"{secret}, which the run's folder would store"
            raise ConfigError(f"{subject} holds {cause}: have it read an environment variable")
        return pickled


def name_of(function: Callable[..., Any]) -> str:
    if isinstance(function, partial):
        return name_of(function.func)
    return getattr(function, "__name__", type(function).__name__).strip("<>")


def _target(file: Path) -> str:
    return f"{file}:prepare"
