"""The signals that ask a sweep to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def interruptible() -> Iterator[Callable[[], None]]:
    """SIGTERM and SIGHUP act as Ctrl-C. After one, or a call of the function given, none does."""
    armed = True

    def shield() -> None:
        nonlocal armed
        armed = False

    def interrupt(_number: int, _frame: FrameType | None) -> None:
        if armed:
            shield()
            raise KeyboardInterrupt

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    on_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, interrupt) for number in numbers if on_main}
    try:
        yield shield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
