"""The torchrun process of one node: `python -m sweeper.launch.agent SCRATCH FD <torchrun's words>`.

This is stock torchrun with three things around it. It dies with the launcher, and takes its
workers along. Its store listens on a socket that the launcher bound, which on one node is
loopback only. And it leaves the exit status of the first rank to die in SCRATCH.
"""

import json
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

FAILURE = "failure.json"


def main(scratch: str, store_fd: str, *words: str) -> None:
    threading.Thread(target=_die_with_launcher, args=[scratch], daemon=True).start()

    from torch.distributed import TCPStore, run
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    import sweeper.worker.main  # noqa: F401  (the ranks are forked, so they import nothing twice)

    arguments = run.parse_args(words)  # type: ignore[no-untyped-call]
    if int(store_fd) >= 0:  # torchrun's own store joins this one, in place of binding again
        _store = TCPStore(
            "127.0.0.1",
            arguments.master_port,
            is_master=True,
            multi_tenant=True,
            wait_for_workers=False,
            master_listen_fd=int(store_fd),
        )
    try:
        run.run(arguments)  # type: ignore[no-untyped-call]
    except ChildFailedError as error:
        _, failure = error.get_first_failure()
        report = {"local_rank": failure.local_rank, "exit_code": failure.exitcode}
        partial = Path(scratch, f".{FAILURE}")
        partial.write_text(json.dumps(report))
        partial.replace(Path(scratch, FAILURE))


def _die_with_launcher(scratch: str) -> None:
    """The launcher holds the other end of standard input, and never writes to it."""
    os.read(0, 1)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
    threading.Event().wait()  # stay, so that what the ranks started dies with the launcher too
