"""Backends for `double` that change their process, and a witness that must notice none of it."""

import os
import resource
import signal
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.attention import SDPBackend, sdpa_kernel

BLOCKS = {
    "sdpa_kernel": lambda: sdpa_kernel(SDPBackend.MATH),
    "inference_mode": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu", torch.float16),
    "no_grad": torch.no_grad,
    "device": lambda: torch.device("meta"),
}
CHANGES = {
    "flash_sdp": lambda: torch.backends.cuda.enable_flash_sdp(False),
    "threads": lambda: torch.set_num_threads(1),
    "tf32": lambda: torch.set_float32_matmul_precision("medium"),
    "dtype": lambda: torch.set_default_dtype(torch.float64),
    "folder": lambda: os.chdir("/"),
    "variable": lambda: os.environ.update(KERNEL="slow"),
    "handler": lambda: signal.signal(signal.SIGALRM, signal.SIG_IGN),
    "alarm": lambda: signal.alarm(300),
    "patch": lambda: setattr(torch.nn.functional, "scaled_dot_product_attention", None),
}
_leaked = []


def state():
    return (
        torch.backends.cuda.flash_sdp_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.is_grad_enabled(),
        torch.empty(0).device,
        torch.empty(0).dtype,
        torch.get_num_threads(),
        torch.get_float32_matmul_precision(),
        Path.cwd(),
        os.environ.get("KERNEL"),
        signal.getsignal(signal.SIGALRM),
        signal.getitimer(signal.ITIMER_REAL)[0] > 0,
        sys.stdout.closed,
        torch.nn.functional.scaled_dot_product_attention,
    )


AT_IMPORT = state()


def _in_state(problem, wanted):
    def run():
        assert state() == wanted
        return problem.x * 2

    return run


def witness(problem):
    print("it can write", flush=True)
    return _in_state(problem, AT_IMPORT)


def changes(problem, what):
    """It must keep its own change, too."""
    with BLOCKS.get(what, nullcontext)():
        CHANGES.get(what, lambda: None)()
        assert state() != AT_IMPORT
        yield _in_state(problem, state())


def wanders(problem):
    def run():
        os.chdir("/")
        return problem.x * 2

    return run


def closes_stdout(problem):
    sys.stdout.close()
    return lambda: problem.x * 2


def closes_descriptor_1(problem):
    os.close(1)
    return lambda: problem.x * 2


def short_alarm(problem):
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    return lambda: problem.x * 2


def dawdles(problem):
    time.sleep(0.5)
    return lambda: problem.x * 2


def leaks(problem):
    """It leaves 64 MiB under the worker's limit. The pages are never touched."""
    spare, size = torch.empty(2**26, dtype=torch.uint8), resource.getrlimit(resource.RLIMIT_DATA)[0]
    while size > 2**24:
        try:
            _leaked.append(torch.empty(size, dtype=torch.uint8))
        except RuntimeError:
            size //= 2
    del spare
    raise MemoryError


def needs_memory(problem):
    torch.empty(2**28, dtype=torch.uint8)
    return lambda: problem.x * 2


def spoils(problem):
    torch.Tensor.spoiled = True  # which no isolation undoes
    return lambda: problem.x * 2


def if_spoiled(problem, then):
    is_spoiled = hasattr(torch.Tensor, "spoiled")
    if is_spoiled and then == "raises":
        raise ValueError("it was spoiled")
    if is_spoiled and then == "dies":
        os._exit(1)
    yield lambda: problem.x * (3 if is_spoiled else 2)
    if is_spoiled and then == "is_wrong_and_dies":
        os._exit(1)


def stray_barrier(problem):
    yield lambda: problem.x * 2
    if problem.rank == 0:
        dist.barrier(problem.group, async_op=True)


def communicates(problem):
    def run():
        total = torch.ones(1000)
        dist.all_reduce(total, group=problem.group)
        return problem.x * total[0].item()

    return run


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def unprintable(problem):
    raise Unprintable
