"""A queue of whole tiles, from which each worker takes the next when it is free.

It stands in for the workers' lists where the keys outgrow L2. On lists the workers drift apart.
From a queue, tiles that are next in order start together, and so they share their keys in L2.

Worker w starts with tile w. After every tile it counts the queue's head up, once. So the head's
last value is known, and the worker that draws it winds the queue back for the next layer.
"""

import triton
import triton.language as tl

QUEUED = tl.constexpr(-2)  # as a task's `following`: the next task comes from the queue
# The queue is three indices of tasks.
_HEAD, _START, _STOP = map(tl.constexpr, range(3))


@triton.jit
def write_queue(queue, start, stop):
    tl.store(queue + _HEAD, start)
    tl.store(queue + _START, start)
    tl.store(queue + _STOP, stop)


@triton.jit
def pop(queue):
    """The index of this worker's next task, or -1."""
    stop = tl.load(queue + _STOP)
    index = tl.atomic_add(queue + _HEAD, 1, sem="relaxed")
    if index == stop + tl.num_programs(0) - 1:
        tl.store(queue + _HEAD, tl.load(queue + _START))
    return tl.where(index < stop, index, -1)
