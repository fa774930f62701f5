"""Backends share a worker, and each finds it as it would if it were alone there.

A backend's code runs only through its `Isolation`, which puts the backend's own settings and
modules in place, and takes them away again. So a `with` block may stay open across a `yield`.
What cannot be swapped is left to the supervisor, which tries a failed point in a fresh worker.
"""

import contextvars
import copy
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Self, TypeVar

import torch

from sweeper.worker.isolation import process_state, torch_state
from sweeper.worker.isolation.modules import OwnModules

T = TypeVar("T")

_SETTINGS = (*process_state.SETTINGS, *torch_state.SETTINGS)


class Isolation:
    def __init__(self, modules: OwnModules | None) -> None:
        self.modules = modules
        self._variables = contextvars.copy_context()
        self._operators: set[str] = set()  # the custom operators that it has defined
        self._in_inference_mode = False
        self._runners: list[Any] = []  # the runner's value of each of _SETTINGS
        self._own: dict[int, Any] = {}  # the values that differ from those, by their place

    def copy(self) -> Self:
        """For one of the backends of a file, once that file has been imported."""
        other = copy.copy(self)
        other.modules = self.modules and self.modules.copy()
        other._variables, other._operators = self._variables.copy(), set(self._operators)
        return other

    def run(self, function: Callable[[], T]) -> T:
        self._runners = [setting.get() for setting in _SETTINGS]
        return self.resume(function)

    def resume(self, function: Callable[[], T]) -> T:
        """A quicker `run`, for when no scenario can have changed a setting since the last one."""
        with (
            process_state.keeping_output(),
            torch_state.guarding_operators(self._operators),
            self.modules.in_place() if self.modules else nullcontext(),
            # Inference mode has no setter. Leaving this block also ends one that is open inside it.
            torch.inference_mode(self._in_inference_mode),
        ):
            try:
                for place, value in self._own.items():
                    _SETTINGS[place].set(value)
                return self._variables.run(function)
            finally:
                self._restore_runners()

    def _restore_runners(self) -> None:
        self._in_inference_mode = torch.is_inference_mode_enabled()
        values = enumerate(setting.get() for setting in _SETTINGS)
        self._own = {place: value for place, value in values if value != self._runners[place]}
        for place in self._own:
            _SETTINGS[place].set(self._runners[place])
