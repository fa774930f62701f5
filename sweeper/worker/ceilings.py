"""The most that this device copies and multiplies in a second, for `roofline_pct`."""

from collections.abc import Callable

import torch

from sweeper.worker import memory
from sweeper.worker.ranks import Ranks
from sweeper.worker.timers import Timer

_TRIES = 3


def copy_gb_s(ranks: Ranks) -> float:
    size = 2**30 if ranks.on_gpu else min(2 * memory.cache_size(ranks), 2**28)
    source = torch.ones(size // 4, dtype=torch.float32, device=ranks.device)
    target = torch.empty_like(source)
    return 2 * size / _best_seconds(lambda: target.copy_(source), ranks) / 1e9


def matmul_tflops(dtype: torch.dtype, ranks: Ranks) -> float:
    if ranks.on_gpu:
        return _matmul_tflops(8192, dtype, ranks)
    # Where a CPU has no 16-bit arithmetic, good code multiplies in fp32.
    return max(_matmul_tflops(512, one, ranks) for one in {dtype, torch.float32})


def _matmul_tflops(n: int, dtype: torch.dtype, ranks: Ranks) -> float:
    # Random values: a chip multiplies zeros on less power, and so at a higher clock.
    a = torch.randn(n, n, dtype=dtype, device=ranks.device)
    return 2 * n**3 / _best_seconds(lambda: a @ a.T, ranks) / 1e12


def _best_seconds(call: Callable[[], object], ranks: Ranks) -> float:
    timer = Timer(ranks, call, calls=1, graphed=ranks.on_gpu, evict=None, lead_in=ranks.on_gpu)
    call()
    return min(timer.seconds(1) for _ in range(_TRIES))
