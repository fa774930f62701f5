"""torchrun's parent: `python -m sweeper.launch.keeper SCRATCH LOGS <torchrun's command>`.

It writes the logs of torchrun and the ranks, and in the end kills all that they started. As a
process of its own, it does both even if sweeper or torchrun is killed.

LOGS is JSON: the log of each named pipe that it makes in SCRATCH. A byte on standard input ends it,
and so does the end of that input, which means that sweeper is gone.
"""

import json
import os
import selectors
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
from sweeper.masking import Mask

TORCHRUN_PIPE = "output"
_SAVE_EVERY = 0.1  # seconds
_PIPE_SIZE = 2**20  # bytes, at the most


def main(scratch: Path, paths: dict[str, str], command: list[str]) -> None:
    prctl.adopt_orphans()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):  # Slurm signals every process
        signal.signal(number, lambda *_: None)
    mask, logs = Mask(os.environ), {}
    for name, path in paths.items():
        os.mkfifo(scratch / name)
        logs[os.open(scratch / name, os.O_RDWR | os.O_NONBLOCK)] = log = Log(Path(path), mask)
        log.save(final=True)  # which makes the file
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
        is_orphaned = _write_logs(logs, torchrun.pid)
    finally:
        _kill_descendants()
    for pipe, log in logs.items():
        with suppress(BlockingIOError):
            log.unsaved += os.read(pipe, _PIPE_SIZE)
        log.save(final=True)
    if is_orphaned:
        shutil.rmtree(scratch, ignore_errors=True)


def _write_logs(logs: dict[int, Log], torchrun: int) -> bool:
    """Until torchrun ends or is to end. Returns whether sweeper is gone."""
    selector, due = selectors.DefaultSelector(), 0.0
    for pipe in (0, *logs):
        selector.register(pipe, selectors.EVENT_READ)
    while True:
        for key, _ in selector.select(_SAVE_EVERY):
            data = os.read(key.fd, _PIPE_SIZE)
            if key.fd == 0:
                return not data
            logs[key.fd].unsaved += data
            if len(logs[key.fd].unsaved) > LIMIT:
                logs[key.fd].save()
        if time.monotonic() > due:
            for log in logs.values():
                log.save()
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
