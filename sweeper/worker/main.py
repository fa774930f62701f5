"""The process of one rank, as torchrun starts it."""

import ctypes
import faulthandler
import os
import signal
import socket
import sys
import time
from pathlib import Path
from typing import NoReturn

import torch

from sweeper.channel import Channel
from sweeper.worker import memory, provenance
from sweeper.worker.coordinator import RankCoordinator
from sweeper.worker.failure import describe_error
from sweeper.worker.heartbeat import HeartbeatFile
from sweeper.worker.ranks import join
from sweeper.worker.serve import Server

_PR_SET_PDEATHSIG = 1


def main(device: str, scratch: str, log_prefix: str, traces: str) -> NoReturn:
    """Serve the launcher, which listens in the folder `scratch`, until it ends this process."""
    if device == "cuda" and torch.cuda._is_in_bad_fork():  # something started CUDA in torchrun
        os.execv(sys.executable, [sys.executable, "-u", "-m", "sweeper.worker.main", *sys.argv[1:]])
    rank, local_rank = int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"])
    _take_over_process(Path(f"{log_prefix}rank{rank}.log"), Path(scratch, f"stack{local_rank}"))
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(f"{scratch}/socket")
    launcher = Channel(connection)
    launcher.send({"type": "hello", "local_rank": local_rank, "pid": os.getpid()})
    try:
        memory.guard_host(device)
        if os.environ.pop("SWEEPER_SHARE_GPU", None):
            os.environ["NCCL_HOSTID"] = f"sweeper-rank-{rank}"  # NCCL takes one rank a GPU a host
        ranks = join(device, local_rank, int(os.environ["LOCAL_WORLD_SIZE"]))
        heartbeat = HeartbeatFile(Path(scratch, f"note{local_rank}"))
        server = Server(
            RankCoordinator(ranks, launcher.send, heartbeat.write, _wait_for_the_end), Path(traces)
        )
        launcher.send({"type": "ready", "origin": provenance.describe(ranks)})
        for task in launcher:
            server.run(task)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        launcher.send({"type": "raised", "point": "", "row": describe_error(error, "setting up")})
    _wait_for_the_end()


def _take_over_process(log: Path, stack: Path) -> None:
    """Undo what came with the fork from torchrun, and make faults leave a stack."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(output, 1)
    os.dup2(output, 2)
    stacks = os.open(stack, os.O_WRONLY | os.O_CREAT, 0o600)
    faulthandler.enable(stacks)
    faulthandler.register(signal.SIGUSR1, stacks)


def _wait_for_the_end() -> NoReturn:
    """Leaving would make the other ranks fail too, and hide which one was at fault."""
    while True:
        time.sleep(60)


if __name__ == "__main__":
    main(*sys.argv[1:])
