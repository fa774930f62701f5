"""How large the temporaries of filling and checking may be."""

from collections.abc import Iterator

import torch


def budget(device: torch.device) -> int:
    """Elements in one temporary: few launches on a GPU, and within the caches of a CPU."""
    return 2**21 if device.type == "cpu" else 2**26


def chunks(count: int, width: int, device: torch.device) -> Iterator[slice]:
    """Cut `count` items, of `width` elements each, into runs that fit the budget."""
    step = max(1, budget(device) // width)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))
