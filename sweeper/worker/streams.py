"""Puts the GPU into the state that it has in a server: one that has worked on several streams."""

from functools import cache

import torch

from sweeper.worker.ranks import Ranks

_LAUNCHES = 16  # 6 are enough on an H100
_side_stream = cache(torch.cuda.Stream)


def use_two(ranks: Ranks) -> None:
    """Once a process has queued a few kernels on a second stream, all its kernels start later.

    On an H100 that is 0.2 us or more for each kernel of a graph, and it lasts. Left to chance, a
    backend's time would depend on whether another backend had done so before it.
    """
    if not ranks.on_gpu:
        return
    for stream in torch.cuda.current_stream(), _side_stream():
        with torch.cuda.stream(stream):
            element = torch.zeros(1, device=ranks.device)
            for _ in range(_LAUNCHES):
                element.add_(1)
    ranks.synchronize()
