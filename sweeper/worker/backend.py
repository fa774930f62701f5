"""A backend's function: whether it can run here, its `prepare`, and its clean-up."""

import importlib
import inspect
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from sweeper import targets
from sweeper.contract import Run
from sweeper.errors import Unavailable, Unsupported
from sweeper.plan.plan import Backend
from sweeper.results.schema import NOT_SERVED
from sweeper.worker import provenance
from sweeper.worker.case_context import CaseContext
from sweeper.worker.failure import message_of
from sweeper.worker.isolation import Isolation, torch_state
from sweeper.worker.isolation.modules import OwnModules

_GPUS = {"gpu": "a GPU", "nvidia": "an NVIDIA GPU", "amd": "an AMD GPU"}


class Backends:
    """The isolation of each backend that this worker has loaded.

    It lasts as long as the worker, since a library may change a setting only on its first use.
    """

    def __init__(self) -> None:
        self._imported: dict[tuple[str, str | None], Isolation] = {}  # as a file's import left it
        self._of_entry: dict[str, Isolation] = {}
        self._versions: dict[str, str | None] = {}

    def load(self, entry: Backend, on_gpu: bool) -> tuple[Callable[..., Any], Isolation]:
        assert entry.target is not None
        if (isolation := self._of_entry.get(_key(entry))) is None:
            source = (targets.split(entry.target)[0], entry.imports)
            if source not in self._imported:
                is_shipped = entry.target.startswith("sweeper.")
                fresh = Isolation(None if is_shipped else OwnModules(targets.file_of(entry.target)))
                fresh.run(partial(_import, entry, on_gpu))
                self._imported[source] = fresh
            isolation = self._of_entry[_key(entry)] = self._imported[source].copy()
        return isolation.run(partial(_import, entry, on_gpu)), isolation

    def version(self, entry: Backend) -> str | None:
        """The files are read once: an edit during the sweep does not change what is running."""
        if (key := _key(entry)) not in self._versions:
            isolation = self._of_entry.get(key)
            own = isolation.modules.imported if isolation and isolation.modules else {}
            self._versions[key] = provenance.backend_version(entry, own)
        return self._versions[key]


class LoadedBackend:
    """A backend, for one point. All its code must run through `isolation`."""

    def __init__(self, entry: Backend, context: CaseContext, backends: Backends) -> None:
        if entry.target is None:
            raise Unsupported(NOT_SERVED.format(scenario=context.job.scenario))
        torch_state.settle(context.ranks.device)
        self._function, self.isolation = backends.load(entry, context.ranks.on_gpu)
        if lacking := [name for name in context.opt_ins if name not in entry.accepts]:
            raise Unsupported(f"its entry does not accept {', '.join(lacking)}")
        self.entry, self._context = entry, context
        self._cleanups = ExitStack()  # what it does after each `yield`

    def prepare(self, problem: Any, options: dict[str, Any] | None = None) -> Run:
        """The call to time. `options` are given on top of the entry's."""
        return self.prepare_each([problem], options)[0]

    def prepare_each(self, problems: list[Any], options: dict[str, Any] | None = None) -> list[Run]:
        def prepare(its_problem: Any) -> Run:
            made = self._function(its_problem, **self.entry.options | (options or {}))
            if inspect.isgenerator(made):
                generator, made = made, next(made, None)
                self._cleanups.callback(next, generator, None)
            if not callable(made):
                kind = type(made).__name__
                raise TypeError(f"prepare must return or yield the function to time, not {kind}")
            if isinstance(made, Run) and made.checked:
                raise TypeError("a backend is checked on the call that is timed: leave checked out")
            return made if isinstance(made, Run) else Run(made)

        def prepare_all() -> list[Run]:
            drive, site = self._context.scenario.drive, self._context.site
            return [drive(one, site, prepare) if drive else prepare(one) for one in problems]

        return self.isolation.run(prepare_all)

    def close(self) -> None:
        self.isolation.run(self._cleanups.close)


def as_checked(run: Run) -> Run:
    return replace(run, call=run.checked) if run.checked else run


def why_unavailable(backend: Backend, on_gpu: bool) -> str | None:
    here = {"gpu", "amd" if torch.version.hip else "nvidia"} if on_gpu else set()
    if backend.device and backend.device not in here:
        install = f" (and then: {backend.install})" if backend.install else ""
        return f"needs {_GPUS[backend.device]}{install}"
    if backend.imports:
        try:
            importlib.import_module(backend.imports)
        except Exception as error:  # a broken build raises anything: OSError, RuntimeError...
            return import_failure(backend, error)
    return None


def import_failure(backend: Backend, error: Exception) -> str:
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    if missing and f"{backend.imports or missing}.".startswith(f"{missing}."):
        problem = f"{missing} is not installed"
    else:
        cause = f"{type(error).__name__}: {message_of(error)}"
        problem = f"{backend.imports or 'it'} fails to import ({cause})"
    return f"{problem}: {backend.install}" if backend.install else problem


def _import(entry: Backend, on_gpu: bool) -> Callable[..., Any]:
    assert entry.target is not None
    if reason := why_unavailable(entry, on_gpu):
        raise Unavailable(reason)
    function: Callable[..., Any] = targets.load(entry.target)
    return function


def _key(entry: Backend) -> str:
    return repr((entry.name, entry.target, entry.options))
