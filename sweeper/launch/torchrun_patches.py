"""One node's torchrun: `python -m sweeper.launch.torchrun_patches SCRATCH FD <torchrun's words>`.

All that sweeper changes in torchrun, or asks of torch in private, stands here with its reason.
"""

import gc
import os
import sys
import threading
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from sweeper import prctl

FLAGS = (
    "--monitor-interval=1e8",  # the monitor would end the other ranks before they are examined
    "--start-method=fork",  # so that torch is imported once, and not once more for each rank
    "--run-path",  # which fork needs
)


def main(scratch: str, store_fd: str, *words: str) -> None:
    prctl.die_with_parent()  # torchrun would outlive a killed one

    gc.disable()  # the imports make no garbage, and are a fifth quicker for it
    import torch
    from torch.distributed import TCPStore, run

    import sweeper.worker.main  # noqa: F401  (the forked ranks inherit it)

    gc.freeze()  # so that the ranks' full collections are quick too
    gc.enable()

    arguments = run.parse_args([*FLAGS, *words])  # type: ignore[no-untyped-call]
    # torchrun's store would listen on every interface. It joins this one, whose socket is bound.
    if (fd := int(store_fd)) >= 0:
        shared = partial(TCPStore, is_master=True, multi_tenant=True, wait_for_workers=False)
        _store = shared(arguments.master_addr, arguments.master_port, master_listen_fd=fd)
    # torchrun asks this for its defaults, and asking starts CUDA's driver, which no fork survives.
    is_available, torch.cuda.is_available = torch.cuda.is_available, lambda: False

    def restore_in_rank() -> None:
        torch.cuda.is_available = is_available
        if torch.cuda._is_in_bad_fork():  # the only public way to ask is to start CUDA, and fail
            os.environ["SWEEPER_NEEDS_EXEC"] = "1"

    os.register_at_fork(after_in_child=restore_in_rank)
    reaper = threading.Thread(target=_record_exits, args=[scratch], daemon=True)
    os.register_at_fork(after_in_parent=cache(reaper.start))  # once there is a rank to wait for
    run.run(arguments)  # type: ignore[no-untyped-call]


def exit_codes(scratch: Path) -> dict[int, int]:
    """By process id, of the ranks that have ended. A signal's number is negative."""
    pairs = (path.name.split("_")[1:] for path in scratch.glob("exit_*"))
    return {int(pid): int(code) for pid, code in pairs}


def _record_exits(scratch: str) -> None:
    """torchrun tells no rank's exit status, and with its monitor off does not collect it."""
    with suppress(OSError):
        while True:
            pid, status = os.wait()
            Path(scratch, f"exit_{pid}_{os.waitstatus_to_exitcode(status)}").touch()


if __name__ == "__main__":
    main(*sys.argv[1:])
