"""The state of a process that a backend may change: folder, variables, signals, limits, output."""

import os
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TextIO

from sweeper.worker.isolation.setting import Setting

_SIGNALS = sorted(set(signal.Signals) - {signal.SIGKILL, signal.SIGSTOP})
_TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
_LIMITS = (resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_NOFILE, resource.RLIMIT_FSIZE)


@contextmanager
def keeping_output() -> Iterator[None]:
    """Descriptors 1 and 2 lead where they did before, even if they were closed meanwhile."""
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        yield
    finally:
        for descriptor, duplicate in saved.items():
            os.dup2(duplicate, descriptor)
            os.close(duplicate)


def _stream(name: str, descriptor: int) -> Setting:
    def get() -> tuple[TextIO, bool]:
        return getattr(sys, name), getattr(getattr(sys, name), "closed", False)

    def put(value: tuple[TextIO, bool]) -> None:
        stream = value[0]
        if getattr(stream, "closed", False):
            with suppress(OSError):  # the descriptor is closed too, and the next turn mends this
                stream = os.fdopen(descriptor, "w", buffering=1, closefd=False)
        setattr(sys, name, stream)

    return Setting(get, put)


def _folder() -> str | None:
    with suppress(FileNotFoundError):
        return os.getcwd()  # noqa: PTH109
    return None


def _change_folder(folder: str | None) -> None:
    with suppress(FileNotFoundError):  # a build may delete the folder that it leaves current
        os.chdir(folder or ".")


def _set_environment(wanted: dict[str, str]) -> None:
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted.items() - os.environ.items())


def _set_handlers(handlers: list[Any]) -> None:
    for number, handler in zip(_SIGNALS, handlers, strict=True):
        if handler not in (None, signal.getsignal(number)):  # None was not installed from Python
            signal.signal(number, handler)


def _set_timer(which: int, value: tuple[float, float]) -> None:
    signal.setitimer(which, *value)


def _set_path(path: list[str]) -> None:
    sys.path[:] = path


SETTINGS = [
    *(Setting(partial(signal.getitimer, one), partial(_set_timer, one)) for one in _TIMERS),
    Setting(lambda: list(map(signal.getsignal, _SIGNALS)), _set_handlers),
    Setting(
        partial(signal.pthread_sigmask, signal.SIG_BLOCK, ()),
        partial(signal.pthread_sigmask, signal.SIG_SETMASK),
    ),
    Setting(_folder, _change_folder),
    Setting(lambda: dict(os.environ), _set_environment),
    Setting(lambda: list(sys.path), _set_path),
    Setting(partial(os.sched_getaffinity, 0), partial(os.sched_setaffinity, 0)),
    *(Setting(partial(resource.getrlimit, n), partial(resource.setrlimit, n)) for n in _LIMITS),
    _stream("stdout", 1),
    _stream("stderr", 2),
]
