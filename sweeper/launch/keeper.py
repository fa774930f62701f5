"""torchrun's parent: `python -m sweeper.launch.keeper SCRATCH LOGS <torchrun's command>`.

It writes the logs of torchrun and the ranks, and in the end kills all that they started. As a
process of its own, it does both even if sweeper or torchrun is killed.

LOGS is JSON: the log of each named pipe that it makes in SCRATCH. To the line `PIPE POINT` on
standard input, it answers with that point's last lines, as JSON. An empty line ends it, and so does
the end of that input, which means that sweeper is gone.
"""

import json
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from sweeper import prctl
from sweeper.launch.log import LIMIT, Log
from sweeper.launch.printed import Printed
from sweeper.masking import Mask

TORCHRUN_PIPE = "output"
_SAVE_EVERY = 0.1  # seconds
_WATCHED_FOR = 1.0  # seconds after a pipe's last output
_PIPE_SIZE = 2**20  # bytes, at the most


class _Pipe:
    def __init__(self, path: Path, log: Path, mask: Mask) -> None:
        os.mkfifo(path)
        self.descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        self.log, self.printed = Log(log, mask), Printed(mask)
        self.watched_until = 0.0
        self.log.save(final=True)  # which makes the file

    def drain(self) -> None:
        with suppress(BlockingIOError):
            if text := self.printed.for_the_log(os.read(self.descriptor, _PIPE_SIZE)):
                self.log.unsaved += text
                self.watched_until = time.monotonic() + _WATCHED_FOR
        if len(self.log.unsaved) > LIMIT:
            self.log.save()


def main(scratch: Path, paths: dict[str, str], command: list[str]) -> None:
    prctl.adopt_orphans()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):  # Slurm signals every process
        signal.signal(number, lambda *_: None)
    mask = Mask(os.environ)
    pipes = {name: _Pipe(scratch / name, Path(log), mask) for name, log in paths.items()}
    with (scratch / TORCHRUN_PIPE).open("wb") as output:
        torchrun = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            close_fds=False,  # it gets the socket of the rendezvous
            start_new_session=True,
        )
    try:
        is_orphaned = _write_logs(pipes, torchrun.pid)
    finally:
        _kill_descendants()
    for pipe in pipes.values():
        pipe.drain()
        pipe.log.save(final=True)
    if is_orphaned:
        shutil.rmtree(scratch, ignore_errors=True)


def _write_logs(pipes: dict[str, _Pipe], torchrun: int) -> bool:
    """Until torchrun ends or is to end. Returns whether sweeper is gone.

    A rank writes a marker just before a sample. Waking up for that would disturb the sample, so
    only the pipes that have lately held output are watched. The others are read in passing.
    """
    due = 0.0
    while True:
        busy = [pipe.descriptor for pipe in pipes.values() if pipe.watched_until > time.monotonic()]
        ready, _, _ = select.select([0, *busy], [], [], _SAVE_EVERY)
        for pipe in pipes.values():
            pipe.drain()
        if 0 in ready:
            if not (request := os.read(0, 256)).strip():
                return not request
            name, point = request.decode().split()
            with suppress(BrokenPipeError):
                os.write(1, f"{json.dumps(pipes[name].printed.last_lines(point))}\n".encode())
        if time.monotonic() > due:
            for pipe in pipes.values():
                pipe.log.save()
            if torchrun in _reap():
                return False
            due = time.monotonic() + _SAVE_EVERY


def _reap() -> list[int]:
    """The children that have ended. Raises ChildProcessError if there was none to wait for."""
    ended = [os.waitpid(-1, os.WNOHANG)[0]]
    with suppress(ChildProcessError):
        while ended[-1]:
            ended.append(os.waitpid(-1, os.WNOHANG)[0])
    return ended


def _kill_descendants() -> None:
    """Until no child is left, and so their memory is free. One may fork as its parent dies."""
    with suppress(ChildProcessError):
        for _ in range(300):  # a process that is stuck in a driver never ends
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.01)
            _reap()


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]), sys.argv[3:])
