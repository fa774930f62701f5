"""What a sweep shows while it runs: a bar in a terminal, plain lines in a pipe."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TextIO, cast

from rich import progress as bars
from rich.console import Console
from rich.progress import Progress

_PLAIN_EVERY = 60  # seconds between lines of progress in a pipe


class _SafeStream:
    """A closed pipe or terminal, or a full disk, must not end a sweep."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> None:
        encoding = self._stream.encoding or "utf-8"
        try:
            self._stream.write(text.encode(encoding, "replace").decode(encoding))
            self._stream.flush()
        except OSError:  # what stays in its buffer would fail again at the exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class Screen:
    def __init__(self) -> None:
        stream = cast(TextIO, _SafeStream(sys.stdout))
        self.console = Console(
            file=stream, force_jupyter=False, highlight=False, markup=False, emoji=False
        )
        if not self.console.is_terminal:
            self.console.width = 100

    def say(self, *lines: object) -> None:
        for line in lines:
            self.console.file.write(f"{line}\n")

    def warn(self, line: str) -> None:
        _SafeStream(sys.stderr).write(f"{line}\n")

    @contextmanager
    def progress(self, total: int, shown: bool) -> Iterator[Callable[[int, int], None]]:
        """Gives a function to call with the points done, and how many of them have failed."""
        shown, due = shown and self.console.is_terminal, time.monotonic() + _PLAIN_EVERY
        columns = (bars.BarColumn(), bars.MofNCompleteColumn(), "points{task.description} in")
        times = (bars.TimeElapsedColumn(), "with", bars.TimeRemainingColumn(), "left")
        # It is drawn only on an update, as drawing takes time from ranks that share this CPU.
        bar = Progress(*columns, *times, console=self.console, transient=True, auto_refresh=False)
        bar.speed_estimate_period, task = 600, bar.add_task("", total=total)

        def update(done: int, failed: int) -> None:
            nonlocal due
            note = f" ({failed:,} failed)" if failed else ""
            if shown:
                bar.update(task, completed=done, description=note, refresh=True)
            elif time.monotonic() > due:
                due += _PLAIN_EVERY
                self.warn(f"{done:,} of {total:,} points done{note}")

        with bar if shown else nullcontext():
            yield update
