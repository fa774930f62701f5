"""What a sweep shows while it runs: a bar in a terminal, plain lines in a pipe."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO, cast

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

_PLAIN_EVERY = 60  # seconds between lines of progress in a pipe


class _SafeStream:
    """A stream whose trouble never ends a sweep: a closed pipe or terminal, or a full disk."""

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
        self.console = Console(file=stream, highlight=False, markup=False, emoji=False)
        if not self.console.is_terminal:
            self.console.width = 100

    def say(self, *lines: str) -> None:
        for line in lines:
            self.console.file.write(f"{line}\n")

    def warn(self, line: str) -> None:
        _SafeStream(sys.stderr).write(f"{line}\n")

    @contextmanager
    def progress(self, total: int, shown: bool) -> Iterator[Callable[[int, int], None]]:
        """Gives a function to call with the points done, and how many of them have failed."""
        if not shown or not self.console.is_terminal:
            yield self._plain_progress(total)
            return
        columns = (
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("points{task.description} in"),
            TimeElapsedColumn(),
            TextColumn("with"),
            TimeRemainingColumn(),
            TextColumn("left"),
        )
        bar = Progress(
            *columns,
            console=self.console,
            transient=True,
            auto_refresh=False,  # drawing takes time from ranks that share this CPU
            speed_estimate_period=600,
        )
        with bar:
            task = bar.add_task("", total=total)

            def update(done: int, failed: int) -> None:
                note = f" ({failed} failed)" if failed else ""
                bar.update(task, completed=done, description=note, refresh=True)

            yield update

    def _plain_progress(self, total: int) -> Callable[[int, int], None]:
        due = time.monotonic() + _PLAIN_EVERY

        def update(done: int, failed: int) -> None:
            nonlocal due
            if time.monotonic() > due:
                due += _PLAIN_EVERY
                self.warn(f"{done:,} of {total:,} points done, {failed:,} failed")

        return update
