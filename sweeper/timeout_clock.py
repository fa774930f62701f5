"""The clock of all deadlines. It stands still while the job is suspended, as by Slurm or Ctrl-Z."""

import mmap
import struct
import time
from pathlib import Path

_LAYOUT = struct.Struct("dd")  # how far it is behind time.monotonic, and where it will stop
_LONGEST_STEP = 0.5  # seconds


class TimeoutClock:
    """Shared by a node's processes, through a mapped file. The one that watches the ranks ticks it.

    It runs only for a moment past the last tick. So a suspension costs no rank its time, whichever
    process wakes first, while a rank that stops alone is soon late.
    """

    def __init__(self, path: Path) -> None:
        if not path.exists():
            path.write_bytes(_LAYOUT.pack(time.monotonic(), 0.0))
        with path.open("r+b") as file:
            self._map = mmap.mmap(file.fileno(), _LAYOUT.size)

    def now(self) -> float:
        """Seconds since the clock was made, less those that it stood still."""
        behind, limit = _LAYOUT.unpack(self._map[:])
        return float(min(time.monotonic() - behind, limit))

    def tick(self) -> float:
        monotonic, now = time.monotonic(), self.now()
        self._map[:] = _LAYOUT.pack(monotonic - now, now + _LONGEST_STEP)
        return now
