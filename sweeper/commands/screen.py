"""What a sweep shows while it runs: a bar in a terminal, plain lines in a pipe."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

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


class Screen:
    """A reader that has gone away, such as a closed terminal, never ends a sweep."""

    def __init__(self) -> None:
        self.console = Console(highlight=False, markup=False, emoji=False)
        if not self.console.is_terminal:
            self.console.width = 100

    def say(self, *lines: str) -> None:
        with suppress(OSError):
            for line in lines:
                print(line, flush=True)

    def warn(self, line: str) -> None:
        with suppress(OSError):
            print(line, file=sys.stderr, flush=True)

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
                with suppress(OSError):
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
