"""The process of one rank, as torchrun starts it."""

import faulthandler
import gc
import os
import signal
import socket
import sys
import time
from functools import partial
from pathlib import Path
from typing import NoReturn

from sweeper import prctl, protocol
from sweeper.protocol import Channel, Heartbeat, HeartbeatFile, RankFailed, RunCase
from sweeper.results.point import PointResult
from sweeper.timeout_clock import TimeoutClock
from sweeper.worker import ceilings, memory, provenance
from sweeper.worker.case_context import CaseContext
from sweeper.worker.coordinator import RankCoordinator
from sweeper.worker.failure import describe_error
from sweeper.worker.measure_case import measure_case
from sweeper.worker.ranks import join

_SETUP_TIME = 120  # seconds for what comes before a case's first turn


def main(device: str, scratch: str, folder: str) -> NoReturn:
    """Serve the parent, which listens in the folder `scratch`, until it ends this process."""
    if os.environ.pop("SWEEPER_NEEDS_EXEC", None):  # an import started CUDA before the fork
        os.execv(sys.executable, [sys.executable, "-u", "-m", "sweeper.worker.main", *sys.argv[1:]])
    rank, local_rank = int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"])
    output = os.open(Path(scratch, f"output{local_rank}"), os.O_WRONLY)  # the keeper reads it
    _take_over_process(output, Path(scratch, f"stack{local_rank}"))
    gc.set_threshold(20_000)  # at the default, collections take 3% of a sweep on a GPU
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(f"{scratch}/socket")
    parent = Channel(connection)
    parent.send(protocol.Hello(local_rank, os.getpid()))
    try:
        memory.guard_host(device)
        if os.environ.pop("SWEEPER_SHARE_GPU", None):
            os.environ["NCCL_HOSTID"] = f"sweeper-rank-{rank}"  # or NCCL refuses a shared GPU
        ranks = join(device, local_rank, int(os.environ["LOCAL_WORLD_SIZE"]))
        heartbeat = HeartbeatFile(Path(scratch, f"heartbeat{local_rank}"))
        now = TimeoutClock(Path(scratch, "clock")).now
        mark = partial(os.write, output)
        coordinator = RankCoordinator(
            ranks, parent.send, heartbeat.write, _wait_for_the_end, now=now, mark=mark
        )
        parent.send(protocol.Ready(rank, provenance.describe(ranks)))
        heartbeat.write(Heartbeat())
        for task in parent:
            assert isinstance(task, RunCase)
            run_case(task, coordinator, Path(folder))
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        parent.send(RankFailed(rank, "", PointResult(describe_error(error, "setting up")), True))
    _wait_for_the_end()


def run_case(task: RunCase, coordinator: RankCoordinator, folder: Path) -> None:
    ranks, case = coordinator.ranks, task.case
    coordinator.beat(Heartbeat(coordinator.now() + _SETUP_TIME))
    for name, needed in (("copy", case.work.bytes), (case.dtype, case.work.flops)):
        is_wanted = needed and name not in task.ceilings and not task.job.check_only
        if is_wanted and ranks.rank == 0 and ranks.sharing == 1:
            coordinator.send(protocol.Ceiling(name, ceilings.measure(name, ranks)))
    ranks.gather_numbers(0)
    measure_case(CaseContext(task.job, case, ranks, folder), coordinator)
    memory.collect_if_grown(ranks)
    coordinator.beat(Heartbeat())
    if ranks.rank == 0:
        coordinator.send(protocol.CaseDone())


def _take_over_process(output: int, stack: Path) -> None:
    """Undo what came with the fork from torchrun, and make faults leave a stack."""
    prctl.die_with_parent()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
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
