"""One node's torchrun process: `python -m sweeper.launch.agent SCRATCH FD <torchrun's words>`.

This is stock torchrun with three things around it. It dies with the launcher, and takes its
workers along. Its store listens on a socket that the launcher bound, which on one node is
loopback only. And it leaves each rank's exit status in SCRATCH, which torchrun does not tell.
"""

import gc
import os
import shutil
import signal
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path


def main(scratch: str, store_fd: str, *words: str) -> None:
    threading.Thread(target=_die_with_launcher, args=[scratch], daemon=True).start()

    gc.disable()  # the imports make no garbage, and are a fifth quicker for it
    import torch
    from torch.distributed import TCPStore, run

    import sweeper.worker.main  # noqa: F401  (the ranks are forked, so they import nothing twice)

    gc.freeze()  # so that the ranks' full collections are quick too
    gc.enable()

    arguments = run.parse_args(words)  # type: ignore[no-untyped-call]
    if int(store_fd) >= 0:  # torchrun's own store joins this one, in place of binding again
        _store = TCPStore(
            arguments.master_addr,
            arguments.master_port,
            is_master=True,
            multi_tenant=True,
            wait_for_workers=False,
            master_listen_fd=int(store_fd),
        )
    # torchrun asks this for its defaults, and asking starts CUDA's driver, which no fork survives.
    is_available, torch.cuda.is_available = torch.cuda.is_available, lambda: False
    os.register_at_fork(after_in_child=lambda: setattr(torch.cuda, "is_available", is_available))
    reaper = threading.Thread(target=_record_exits, args=[scratch], daemon=True)
    os.register_at_fork(after_in_parent=cache(reaper.start))  # once there is a rank to wait for
    run.run(arguments)  # type: ignore[no-untyped-call]


def exit_codes(scratch: Path) -> dict[int, int]:
    """By process id, of the ranks that have ended. A signal's number is negative."""
    pairs = (path.name.split("_")[1:] for path in scratch.glob("exit_*"))
    return {int(pid): int(code) for pid, code in pairs}


def _record_exits(scratch: str) -> None:
    with suppress(OSError):
        while True:
            pid, status = os.wait()
            Path(scratch, f"exit_{pid}_{os.waitstatus_to_exitcode(status)}").touch()


def _die_with_launcher(scratch: str) -> None:
    """The launcher holds the other end of standard input, and never writes to it."""
    os.read(0, 1)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
