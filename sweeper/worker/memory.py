"""A device's memory: how much is free, how large its cache is, and giving it back."""

import gc
import resource
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from sweeper import host
from sweeper.worker.ranks import Ranks

_SLACK = 32 * 2**20  # growth that is not worth a full collection
# An MI300 or MI350 reports the L2 of one die. It has 32 MiB in all, and an Infinity Cache of 256.
_CACHES = dict.fromkeys(("gfx942", "gfx950"), (32 + 256) * 2**20)
_level = 0  # bytes in use after the last one


def free(ranks: Ranks, wanted: int) -> int:
    """The bytes that this rank may take. Its caches are emptied if `wanted` is much of them."""
    if not ranks.on_gpu:
        return host.free_memory() // ranks.sharing
    available, total = torch.cuda.mem_get_info()
    if wanted * 4 * ranks.sharing > available or available < total // 2:
        torch.cuda.empty_cache()
        available, _ = torch.cuda.mem_get_info()
    return available // ranks.sharing


def capacity(ranks: Ranks) -> int:
    """The bytes that this rank could take if nothing else were there."""
    total = torch.cuda.mem_get_info()[1] if ranks.on_gpu else psutil.virtual_memory().total
    return total // ranks.sharing


def collect_if_grown(ranks: Ranks) -> None:
    """Free tensors that only cycles keep alive, if use has grown since the last collection."""
    global _level
    if _in_use(ranks) > _level + _SLACK:
        gc.collect()
        _level = _in_use(ranks)


def _in_use(ranks: Ranks) -> int:
    return torch.cuda.memory_allocated() if ranks.on_gpu else psutil.Process().memory_info().rss


def cache_size(ranks: Ranks) -> int:
    if ranks.on_gpu:
        gpu = torch.cuda.get_device_properties(ranks.device)
        return _CACHES.get(gpu.gcnArchName.partition(":")[0], int(gpu.L2_cache_size))
    return host.cache_size()


def evictor(size: int, device: torch.device) -> Callable[[], object]:
    """Empties the cache by reading: writing would leave dirty lines for the timed call to flush."""
    return torch.ones(size // 4, dtype=torch.float32, device=device).sum


def guard_host(device_type: str) -> None:
    """Make a greedy backend fail by itself, before the kernel kills something that matters."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    if device_type == "cpu":  # CUDA reserves far more than it uses
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        limit = psutil.Process().memory_info().data + host.free_memory()
        if soft == resource.RLIM_INFINITY or limit < soft:
            resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
