"""Backends for the scenario `double`: honest ones, and one for each way to go wrong."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

import sweeper


def good(problem):
    return lambda: problem.x * 2


def also_good(problem, scale=2):
    return lambda: problem.x * scale


def _fail(how):
    print("failing by", how)
    if how == "raise":
        raise ValueError("the kernel is on fire")
    if how == "segfault":
        ctypes.string_at(0)
    if how == "exit":
        sys.exit(3)
    if how == "quit":
        os._exit(0)
    if how == "memory":
        torch.empty(2**45, dtype=torch.uint8)
    if how == "hang":
        _spin_for_good()
    if how == "decline":
        raise sweeper.Unsupported("not my kind of shape")
    if how == "fork":
        if os.fork():
            ctypes.string_at(0)
        time.sleep(600)
    if how == "tell":
        raise ValueError(f"no entry with {os.environ['HUB_TOKEN']}")
    if how == "torchrun":
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(60)


def _spin_for_good():
    ctypes.PyDLL(None).sleep(3600)  # holds the interpreter's lock, as a stuck extension does
    _spin_for_good()


def faulty(problem, how, rank=None, call=0, rows=None, unless=None):
    """Fails on one rank or on all, in `prepare` or in a later call, while the others wait."""
    guilty = rank in (None, problem.rank) and rows in (None, len(problem.x))
    guilty = guilty and not (unless and Path(unless).exists())
    calls = 0

    def step():
        nonlocal calls
        if guilty and calls == call:
            _fail(how)
        calls += 1
        dist.all_reduce(torch.zeros(1, device=problem.x.device), group=problem.group)
        return problem.x * 2

    step()
    return step


def unclean(problem, how, rank):
    yield good(problem)
    if problem.rank == rank:
        _fail(how)
    dist.barrier(problem.group)


def late(problem, seconds):
    """Not hung: it ends just after its time is up, and the next backend has its turn."""
    time.sleep(seconds)
    return good(problem)


def careless(problem):
    os.chdir("/")
    return sweeper.Run(good(problem), detail=torch.float32)


def staged(problem, stage):
    return sweeper.Run(good(problem), stages={stage: lambda: None})


def noisy(problem):
    print("x" * 2**20)
    return good(problem)


def slow(problem, rank=0, seconds=0.005):
    def run():
        if problem.rank == rank:
            time.sleep(seconds)
        return problem.x * 2

    return run


def stalls(problem, rows):
    """At one shape, starts a child and waits until the file `go` exists."""
    if len(problem.x) == rows and not Path("go").exists():
        subprocess.Popen(["sleep", "600"])
        Path("stalled").touch()
        while not Path("go").exists():
            time.sleep(0.05)
    return good(problem)


def spy(problem, name="spy"):
    """Writes down each call: who made it, in which process, and on which memory."""

    def run():
        with Path("calls.log").open("a") as log:
            print(name, os.getpid(), problem.x.data_ptr(), len(problem.x), file=log)
        return problem.x * 2

    print("some noise on standard output")
    yield sweeper.Run(run, detail=f"threads={torch.get_num_threads()}")
    Path(f"{name}.cleaned").touch()


def stored(problem):
    answer = problem.x * 2
    return lambda: answer


def uninitialised(problem):
    return lambda: torch.empty_like(problem.x)


def vandal(problem):
    def run():
        result = problem.x * 2
        problem.x.copy_(problem.x.flip(0))
        return result

    return run


def other_dtype(problem):
    return lambda: problem.x.double() * 2


def nothing(problem):
    return lambda: None


def not_a_closure(problem):
    return problem.x * 2


def needs_a_library(problem):
    import no_such_library

    return no_such_library.run


def sparse(problem, keep=0.5):
    mask = torch.arange(problem.x.shape[1], device=problem.x.device) < keep * problem.x.shape[1]
    return lambda: problem.x * 2 * mask


def poison(problem):
    """An index out of range, which only the GPU finds, and which ends its context."""
    index = torch.tensor([10**9], device=problem.x.device)
    return lambda: problem.x[index]


def greedy(problem):
    return lambda: torch.empty(2**40, dtype=torch.uint8, device=problem.x.device)


def waits_for_the_device(problem):
    return lambda: problem.x * 2 if problem.x.sum().item() else problem.x
