"""The most that this device copies and multiplies in a second, for `roofline_pct`."""

from collections.abc import Callable
from contextlib import suppress

import torch

from sweeper.dtypes import DTYPES
from sweeper.worker import memory
from sweeper.worker.ranks import Ranks
from sweeper.worker.timers import Timer

_TRIES = 3


def measure(name: str, ranks: Ranks) -> float | None:
    """GB/s for the name "copy", and TFLOP/s for a dtype. None if its buffers find no room."""
    # Where a CPU has no 16-bit arithmetic, good code multiplies in fp32.
    dtypes = {name} if ranks.on_gpu else {name, "fp32"}
    with suppress(RuntimeError):
        return _copy_gb_s(ranks) if name == "copy" else max(_tflops(one, ranks) for one in dtypes)
    return None


def _copy_gb_s(ranks: Ranks) -> float:
    size = 2**30 if ranks.on_gpu else min(2 * memory.cache_size(ranks), 2**28)
    source = torch.ones(size // 4, dtype=torch.float32, device=ranks.device)
    target = torch.empty_like(source)
    return 2 * size / _best_seconds(lambda: target.copy_(source), ranks) / 1e9


def _tflops(name: str, ranks: Ranks) -> float:
    n, dtype = 8192 if ranks.on_gpu else 512, getattr(torch, DTYPES[name].torch_name)
    # Random values: a chip multiplies zeros on less power, and so at a higher clock.
    a = torch.randn(n, n, dtype=dtype, device=ranks.device)
    return 2 * n**3 / _best_seconds(lambda: a @ a.T, ranks) / 1e12


def _best_seconds(call: Callable[[], object], ranks: Ranks) -> float:
    timer = Timer(ranks, call, calls=1, graphed=ranks.on_gpu, lead_in=ranks.on_gpu)
    call()
    return min(timer.seconds(1) for _ in range(_TRIES))
