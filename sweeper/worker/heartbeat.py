"""A rank's note on disk: whose turn it is, and by when it must be over.

The launcher reads it to find a hang, and to charge a death to the right point. It is mapped into
memory, so writing it between two samples makes no system call and wakes nobody.
"""

import math
import mmap
import struct
from pathlib import Path
from typing import NamedTuple

_LAYOUT = struct.Struct("d16s40s")


class Heartbeat(NamedTuple):
    deadline: float = math.inf  # on time.monotonic's clock
    point: str = ""
    phase: str = ""


class HeartbeatFile:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            path.write_bytes(_LAYOUT.pack(math.inf, b"", b""))
        with path.open("r+b") as file:
            self._map = mmap.mmap(file.fileno(), _LAYOUT.size)

    def write(self, heartbeat: Heartbeat) -> None:
        self._map[:] = _LAYOUT.pack(
            heartbeat.deadline, heartbeat.point.encode(), heartbeat.phase.encode()
        )

    def read(self) -> Heartbeat:
        deadline, *texts = _LAYOUT.unpack(self._map[:])
        return Heartbeat(deadline, *(text.rstrip(b"\0").decode() for text in texts))
