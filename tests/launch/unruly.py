"""Backends for the scenario `double` that try the runner, and not the check."""

import os
import signal
import time
from pathlib import Path


def good(problem):
    return lambda: problem.x * 2


def waits(problem, until):
    """Says that it has come, and waits for the file `until`."""
    Path(f"before_{until}").touch()
    while not Path(until).exists():
        time.sleep(0.02)
    return good(problem)


def stops(problem, rank):
    if problem.rank == rank:
        os.kill(os.getpid(), signal.SIGSTOP)
    return good(problem)
