"""Divide attention into even shares of work. Plain Python, on lengths alone.

A schedule is a table of integers with one task a row. Worker w starts at row w, and each row's last
column is the row that the same worker takes next, or -1. So a kernel finds its first task with one
load, however uneven the lists are.
"""

import functools
import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Table = NDArray[np.int32]

# Starting a task costs about as much as this many blocks of keys.
SEGMENT_COST = 1.0
TILE_COST = 0.5
SLACK = 1.1


class Segment(NamedTuple):
    """A decode task: a run of one request's keys."""

    request: int
    start: int
    stop: int
    length: int  # of the whole request
    part: int  # where its partial result goes; -1 when it is the whole request


class Split(NamedTuple):
    """A request that was cut into segments, whose partial results must be merged."""

    request: int
    first_part: int
    parts: int


class Tile(NamedTuple):
    """A prefill task. A KV head's queries are rows, in the order (token, head of the group)."""

    request: int
    head: int
    first_row: int
    first_token: int  # of the request, in q
    rows: int  # of the whole request
    shift: int  # token t sees the keys up to t + shift ...
    keys: int  # ... and no row of this tile sees more than this many


class Schedule(NamedTuple):
    tasks: Table
    workers: int


@functools.lru_cache(maxsize=16)
def decode_segments(lengths: tuple[int, ...], workers: int, block: int) -> tuple[Schedule, Table]:
    """Share the keys among at most `workers`. Returns the segments and the splits."""
    blocks = [-(-length // block) for length in lengths]
    share = (sum(blocks) + SEGMENT_COST * len(blocks)) / workers

    # Whole requests need no merge, which is worth a little imbalance.
    whole = [Segment(request, 0, length, length, -1) for request, length in enumerate(lengths)]
    whole.sort(key=lambda segment: -segment.length)
    lists, load = _deal(whole, [blocks[s.request] + SEGMENT_COST for s in whole], workers)
    if load <= SLACK * share + 2 * SEGMENT_COST:
        return _link(lists), _table([])

    # Otherwise lay the requests end to end, and cut the line into equal pieces.
    lists = [[] for _ in range(workers)]
    splits: list[Split] = []
    parts, line = 0, 0.0
    share = max(1, (sum(blocks) + SEGMENT_COST * (len(blocks) - 1)) / workers)
    for request, (length, count) in enumerate(zip(lengths, blocks, strict=True)):
        first, last = (int((line + at + 0.5) / share) for at in (0, count - 1))
        cuts = [int(np.ceil(w * share - line - 0.5)) * block for w in range(first + 1, last + 1)]
        runs = [
            (worker, start, stop)
            for worker, (start, stop) in enumerate(
                zip([0, *cuts], [*cuts, length], strict=True), first
            )
            if start < stop
        ]
        for index, (worker, start, stop) in enumerate(runs):
            part = parts + index if len(runs) > 1 else -1
            lists[worker].append(Segment(request, start, min(stop, length), length, part))
        if len(runs) > 1:
            splits.append(Split(request, parts, len(runs)))
            parts += len(runs)
        line += count + SEGMENT_COST
    return _link(lists), _table(splits)


@functools.lru_cache(maxsize=16)
def prefill_tiles(
    spans: tuple[tuple[int, int], ...],  # each request's first query token, and their number
    lengths: tuple[int, ...],
    causal: bool,
    *,
    heads: int,
    group: int,
    tile_rows: int,
    block: int,
    cached_keys: int,
    workers: int | None,
) -> Schedule:
    """Cut the queries into tiles, and deal them to `workers`, or each to a worker of its own.

    Long tiles go first, so that short ones fill the gaps at the end. That order holds within
    sections of about `cached_keys` keys, so that the tiles running together share keys in L2.
    """
    sections: list[list[Tile]] = [[]]
    section_keys = 0
    for request in sorted(range(len(lengths)), key=lambda request: -lengths[request]):
        (first_token, tokens), length = spans[request], lengths[request]
        rows, shift = tokens * group, length - tokens if causal else length
        ends = [
            (row, min(length, (row + tile_rows - 1) // group + shift + 1))
            for row in range(0, rows, tile_rows)
        ]
        for head in range(heads):
            if section_keys >= cached_keys:
                sections.append([])
                section_keys = 0
            section_keys += length
            sections[-1] += [Tile(request, head, r, first_token, rows, shift, n) for r, n in ends]
    if len(sections) > 1 and section_keys < cached_keys / 2:  # too few tiles to even out the end
        sections[-2:] = [sections[-2] + sections[-1]]
    tiles = [tile for section in sections for tile in sorted(section, key=lambda t: -t.keys)]
    if workers is None:
        return _link([[tile] for tile in tiles])
    lists, _ = _deal(tiles, [-(-tile.keys // block) + TILE_COST for tile in tiles], workers)
    return _link(lists)


def _deal(
    tasks: Sequence[tuple[int, ...]], costs: Sequence[float], workers: int
) -> tuple[list[list[tuple[int, ...]]], float]:
    """Give each task in turn to the worker with the least load. Also returns the highest load."""
    lists: list[list[tuple[int, ...]]] = [[] for _ in range(workers)]
    loads = [(0.0, worker) for worker in range(workers)]
    for task, cost in zip(tasks, costs, strict=True):
        load, worker = loads[0]
        lists[worker].append(task)
        heapq.heapreplace(loads, (load + cost, worker))
    return lists, max(loads)[0]


def _link(lists: Sequence[Sequence[tuple[int, ...]]]) -> Schedule:
    lists = [tasks for tasks in lists if tasks]
    rows = [[*tasks[0], -1] for tasks in lists]
    for worker, tasks in enumerate(lists):
        previous = rows[worker]
        for task in tasks[1:]:
            previous[-1] = len(rows)
            previous = [*task, -1]
            rows.append(previous)
    return Schedule(_table(rows), len(lists))


def _table(rows: Sequence[Sequence[int]]) -> Table:
    return np.array(rows, dtype=np.int32)
