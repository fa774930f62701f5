"""Puts the GPU into one state before it is timed, whatever the backends have launched."""

from functools import cache

import torch

from sweeper.worker.ranks import Ranks

_LAUNCHES = 16  # 6 are enough on an H100
_side_stream = cache(torch.cuda.Stream)


def use_two(ranks: Ranks) -> None:
    """After a few kernels have queued on a second stream, each kernel of any graph takes longer.

    On an H100 that is 0.2 to 0.5 us a kernel. It lasts through replays, and an eager launch of our
    Hopper kernels ends it. So call this after the last capture, and before the samples.
    """
    if not ranks.on_gpu:
        return
    for stream in torch.cuda.current_stream(), _side_stream():
        with torch.cuda.stream(stream):
            element = torch.zeros(1, device=ranks.device)
            for _ in range(_LAUNCHES):
                element.add_(1)
    ranks.synchronize()
