"""A backend's function: whether it can run here, its `prepare`, and its clean-up."""

import importlib
import inspect
from contextlib import ExitStack
from typing import Any

import torch

from sweeper import targets
from sweeper.contract import Run
from sweeper.errors import Unavailable, Unsupported
from sweeper.plan.plan import Backend
from sweeper.results.schema import NOT_SERVED
from sweeper.worker.case_context import CaseContext

_GPUS = {"gpu": "a GPU", "nvidia": "an NVIDIA GPU", "amd": "an AMD GPU"}


class LoadedBackend:
    """What a backend does after its `yield` is added to `cleanups`."""

    def __init__(self, entry: Backend, context: CaseContext, cleanups: ExitStack) -> None:
        if entry.target is None:
            raise Unsupported(NOT_SERVED.format(scenario=context.job.scenario))
        if reason := why_unavailable(entry, context.ranks.on_gpu):
            raise Unavailable(reason)
        for name, param in context.scenario.params.items():
            value = context.case.params.get(name, param.default)
            if param.opt_in and value != param.default and name not in entry.accepts:
                raise Unsupported(f"its entry does not accept {name}")
        self.entry, self._context, self._cleanups = entry, context, cleanups
        self._function = targets.load(entry.target)

    def prepare(self, problem: Any, options: dict[str, Any] | None = None) -> Run:
        """The call to time. `options` are given on top of the entry's."""

        def prepare(its_problem: Any) -> Run:
            made = self._function(its_problem, **self.entry.options | (options or {}))
            if inspect.isgenerator(made):
                generator, made = made, next(made, None)
                self._cleanups.callback(next, generator, None)
            if not callable(made):
                kind = type(made).__name__
                raise TypeError(f"prepare must return or yield the function to time, not {kind}")
            return made if isinstance(made, Run) else Run(made)

        drive = self._context.scenario.drive
        return drive(problem, self._context.site, prepare) if drive else prepare(problem)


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
        problem = f"{backend.imports or 'it'} fails to import ({type(error).__name__}: {error})"
    return f"{problem}: {backend.install}" if backend.install else problem
