"""A process's log: it holds no secret, and does not grow without bound."""

import fcntl
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from sweeper.masking import Mask

LIMIT = 4 * 2**20  # bytes; of a longer log, a quarter of this is kept at each end
_DISK_SHARE = 16  # on a disk that is nearly full, a log takes one part in so many of the room
_LONGEST_LINE = 2**16  # bytes of an unfinished line that are held back
_GAP = b"\n[sweeper left out %d bytes here]\n"
_FIND_GAP = re.compile(re.escape(_GAP).replace(b"%d", rb"(\d+)"))


class Log:
    def __init__(self, path: Path, mask: Mask) -> None:
        self._path, self._mask = path, mask
        self.unsaved = bytearray()

    def save(self, final: bool = False) -> None:
        """An unfinished line waits for its end, as it may end in the first half of a secret."""
        data = self.unsaved
        end = len(data) if final else max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        is_long = len(data) - end > 2 * _LONGEST_LINE
        ready = os.fsencode(self._mask.text(os.fsdecode(bytes(data if is_long else data[:end]))))
        if is_long:
            ready, self.unsaved = ready[:-_LONGEST_LINE], bytearray(ready[-_LONGEST_LINE:])
        else:
            del data[:end]
        if ready or final:
            # A log that cannot be written is no reason to fail a backend, or to block it.
            with suppress(OSError), self._path.open("a+b") as file:
                _append(file, ready, shutil.disk_usage(self._path).free)


def _append(file: BinaryIO, data: bytes, free: int) -> None:
    """All state is in the file, as later workers and other jobs of the run write to it too."""
    with suppress(OSError):  # some network file systems have no locks
        fcntl.flock(file, fcntl.LOCK_EX)
    size = file.seek(0, os.SEEK_END)
    limit = min(LIMIT, max(size, (size + free) // _DISK_SHARE))
    if size + len(data) > limit:
        keep = limit // 4
        file.seek(0)
        start = (file.read(LIMIT // 2) + data[:keep])[: LIMIT // 2]
        gap = _FIND_GAP.search(start)
        head = start[: gap.start() if gap else keep]
        file.seek(max(size - keep, gap.end() if gap else keep))
        rest = file.read() + data
        tail = rest[max(len(rest) - keep, 0) :]
        printed = size + len(data) + (int(gap[1]) - len(gap[0]) if gap else 0)
        file.truncate(min(size, len(head)))
        data = head[size:] + _GAP % (printed - len(head) - len(tail)) + tail
    file.write(data)
