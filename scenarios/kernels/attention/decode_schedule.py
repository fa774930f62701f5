"""Divide the decode kernels' work into even shares. On the host, from lengths alone.

A schedule is a table of integers with one segment a row. Worker w starts at row w, and each row
names the next. So a kernel finds its first segment with one load, however uneven the lists are.
"""

import functools
import heapq
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import triton
import triton.language as tl

from .tasks import read_row
from .variant import first_key

SEGMENT_COST = 32  # starting a segment takes as long as this many keys
SHORTEST_SHARE = 128  # keys; shorter parts cost more to merge than they save
MERGE_COST = 192  # keys; a worker may go this far over an even share to keep requests whole
MOST_SLACK = 1024  # keys; and this much further, at most, where memory is the limit


class Segment(NamedTuple):
    """A decode task: a run of one request's keys."""

    request: int
    start: int
    stop: int
    length: int  # of the whole request
    parts: int = 1  # the number of segments of this request
    first_part: int = 0  # if there are several: where their partial results begin ...
    part: int = 0  # ... and where this one's goes
    following: int = -1  # the row of the same worker's next segment, if it has one


_FIELDS = tl.constexpr(len(Segment._fields))


class Schedule(NamedTuple):
    segments: tuple[Segment, ...]
    workers: int


@functools.lru_cache(maxsize=16)
def decode_segments(
    lengths: tuple[int, ...],
    workers: int,
    block: int,
    window: int | None = None,
    chunk: int | None = None,
    slack: float = 0.0,
) -> Schedule:
    """Share the keys that are seen among at most `workers`, cutting requests into whole blocks.

    `slack` is the fraction by which a worker speeds up when others leave it their bandwidth.

    Of a worker's segments, only the first can lack the start of its request, and only the last can
    lack the end. The numbers of the parts stay under twice `workers`.
    """
    starts = [first_key(length - 1, window, chunk) for length in lengths]
    counts = [length - start for length, start in zip(lengths, starts, strict=True)]
    costs = [-(-count // block) * block + SEGMENT_COST for count in counts]

    # Whole requests need no merge, which is worth a little imbalance.
    order = sorted(range(len(lengths)), key=lambda request: -counts[request])
    whole = [Segment(at, starts[at], lengths[at], lengths[at]) for at in order]
    lists, load = _deal(whole, [costs[request] for request in order], workers)
    share = max(-(-(sum(costs) - SEGMENT_COST) // workers), SHORTEST_SHARE, block)
    if load <= share + MERGE_COST + min(share * slack, MOST_SLACK):
        return _link(lists)

    # Otherwise lay the requests end to end, and give each block to the share that it starts in.
    lists = [[] for _ in range(workers)]
    line = first_part = 0
    for request, (begin, length) in enumerate(zip(starts, lengths, strict=True)):
        first, last = line // share, (line + (counts[request] - 1) // block * block) // share
        cuts = [begin - (line - w * share) // block * block for w in range(first + 1, last + 1)]
        parts = len(cuts) + 1
        for index, (start, stop) in enumerate(pairwise([begin, *cuts, length])):
            segment = Segment(request, start, stop, length, parts, first_part, first_part + index)
            lists[first + index].append(segment)
        first_part += parts if cuts else 0
        line += costs[request]
    return _link(lists)


@triton.jit
def read_segment(tasks, index):
    return Segment(*read_row(tasks, index, _FIELDS))


def _deal(
    tasks: Sequence[Segment], costs: Sequence[float], workers: int
) -> tuple[list[list[Segment]], float]:
    """Give each task in turn to the worker with the least load. Also returns the highest load."""
    lists: list[list[Segment]] = [[] for _ in range(workers)]
    loads = [(0.0, worker) for worker in range(workers)]
    for task, cost in zip(tasks, costs, strict=True):
        load, worker = loads[0]
        lists[worker].append(task)
        heapq.heapreplace(loads, (load + cost, worker))
    return lists, max(loads)[0]


def _link(lists: Sequence[Sequence[Segment]]) -> Schedule:
    lists = [tasks for tasks in lists if tasks]
    rows = [tasks[0] for tasks in lists]
    for worker, tasks in enumerate(lists):
        previous = worker
        for task in tasks[1:]:
            rows[previous] = rows[previous]._replace(following=len(rows))
            previous = len(rows)
            rows.append(task)
    return Schedule(tuple(rows), len(lists))
