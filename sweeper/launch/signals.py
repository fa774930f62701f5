"""The signals that ask a sweep to stop."""

import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_TO_UNWIND = 5  # seconds in which further signals are ignored; after that, the first was swallowed


def exit_on_interrupt() -> None:
    """For when there is nothing to save. An exception gets lost or garbled within an import."""
    for number in _numbers():
        signal.signal(number, lambda *_: os._exit(130))


@contextmanager
def interruptible() -> Iterator[Callable[[], None]]:
    """SIGTERM and SIGHUP act as Ctrl-C. Once the yielded function is called, all are ignored."""
    ignored_until = 0.0

    def ignore(seconds: float = math.inf) -> None:
        nonlocal ignored_until
        ignored_until = time.monotonic() + seconds

    def interrupt(_number: int, _frame: FrameType | None) -> None:
        if time.monotonic() > ignored_until:
            ignore(_TO_UNWIND)
            raise KeyboardInterrupt

    on_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, interrupt) for number in _numbers() if on_main}
    try:
        yield ignore
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _numbers() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]
