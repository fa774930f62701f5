"""The schedule's second kernel: give each worker an even share of the ordered tiles.

Whole tiles are dealt in rounds (rounds.py), for as long as no worker gets more than its share.
The rest are laid end to end, and cut so as to fill each worker up (Stream-K). So a worker has at
most two parts of tiles: one at each end of its stretch of that line.

Where that suits the tiles better, they are left in a queue: see tile_queue.py.

A program writes one worker's tasks. Each works out every worker's load, so none waits for another.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_wait

from .rounds import deal_all, in_round, take_back
from .tasks import FIELDS, Task, read_task, write_task
from .tile_queue import write_queue

SPARE_TASKS = 4  # for each worker, beyond one for each tile
_MOST_SLACK = tl.constexpr(1024)  # keys
_QUEUE_OVERLOAD = tl.constexpr(1.06)  # the most that a worker may get from a queue, over its share
_TILES = tl.constexpr(256)  # searched, or written, in one step


class Sharing(NamedTuple):
    """Constexprs."""

    WORKERS: Any
    BLOCK_M: Any
    BLOCK_N: Any
    SHORTEST_SPLIT: Any  # in keys
    OVERLOAD: Any  # keys; a worker may go this far over its share to keep tiles whole
    SLACK: Any  # and this many percent further, as it speeds up when others leave it bandwidth
    SHORTEST_QUEUED: Any  # keys; the mean cost below which a pop takes too long; 0 for no queue


class _Line(NamedTuple):
    """Where every worker's stretch begins and ends, in keys, and where this worker's does."""

    begins: Any
    ends: Any
    my_begin: Any
    my_end: Any


class _List(NamedTuple):
    """A worker's tasks. All but the first are stored side by side."""

    base: Any  # the index at which the first would be
    length: Any


@triton.jit(do_not_specialize=["first_tile", "heads"])
def deal_tiles(tables, first_tile, heads, sharing, PDL: tl.constexpr):
    """`first_tile` is the index of `tables.tiles` among the tasks."""
    if PDL:
        gdc_wait()
    count = tl.load(tables.tile_count)
    most_cost = tl.maximum(tl.load(tables.most_cost), sharing.SHORTEST_SPLIT)
    is_queued = False
    if sharing.SHORTEST_QUEUED > 0 and tl.load(tables.may_queue) > 0:
        is_queued = _suits_queue(tables, count // heads, heads, sharing)
    if is_queued:
        _leave_in_queue(tables, first_tile, count, sharing.WORKERS)
    # Sums of int32 take far fewer instructions, and all but the largest batches fit them.
    elif (count + sharing.WORKERS).to(tl.int64) * most_cost < 2**30:
        _write_list(tables, count, sharing, tl.int32)
    else:
        _write_list(tables, count, sharing, tl.int64)


@triton.jit
def _suits_queue(tables, samples, heads, sharing):
    """Whether the tiles are long, and the workers would end together on a queue.

    A tile from a queue starts by the time that the workers could have shared all before it evenly.
    Each sample stands for `heads` tiles, as neighbours in the order cost about the same.
    """
    total = tl.zeros([], tl.float32)
    end = total  # of the last tile, counted once for each worker
    for first in range(0, samples, 4 * _TILES):
        index = first + tl.arange(0, 4 * _TILES)
        costs = tl.load(tables.sampled_costs + index, index < samples, 0).to(tl.float32)
        ends = tl.cumsum(costs, 0) * heads + costs * (sharing.WORKERS - 1)
        end = tl.maximum(end, total + tl.max(ends))
        total += tl.sum(costs) * heads
    are_long = total / (samples * heads) >= sharing.SHORTEST_QUEUED
    return are_long & (end <= total * _QUEUE_OVERLOAD)


@triton.jit
def _leave_in_queue(tables, first_tile, count, WORKERS: tl.constexpr):
    me = tl.program_id(0)
    write_task(tables.tasks, me, read_task(tables.tiles, me), True)
    write_task(tables.parts, 2 * me + tl.arange(0, 2), _no_task(), True)
    if me == 0:
        write_queue(tables.queue, first_tile + WORKERS, first_tile + count)


@triton.jit
def _write_list(tables, count, sharing, COST: tl.constexpr):
    WORKERS: tl.constexpr = sharing.WORKERS
    me, worker = tl.program_id(0), tl.arange(0, triton.next_power_of_2(WORKERS))
    loads = deal_all(tables, count, worker, WORKERS, COST)
    share = tl.maximum(tl.cdiv(tl.sum(loads), WORKERS), sharing.SHORTEST_SPLIT)
    slack = tl.minimum(share.to(tl.int64) * sharing.SLACK // 100, _MOST_SLACK)
    limit = share + sharing.OVERLOAD + slack.to(COST)
    rounds, loads = take_back(tables, count, loads, limit, worker, WORKERS)
    dealt = tl.minimum(rounds * WORKERS, count)

    # The rest of the tiles form a line, on which each worker has a stretch.
    room = tl.where(worker < WORKERS, tl.maximum(share - loads, 0), 0)
    ends = tl.cumsum(room, 0)
    my_begin, my_end = _sum_both(room * (worker < me), room * (worker <= me))
    line = _Line(ends - room, ends, my_begin, my_end)
    head_tile, head_at, tail_tile, tail_at = _find_ends(tables, dealt, count, line)
    has_head, has_tail = head_tile < count, (head_tile < tail_tile) & (tail_tile < count)
    head = read_task(tables.tiles, tl.where(has_head, head_tile, 0))
    tail = read_task(tables.tiles, tl.where(has_tail, tail_tile, 0))

    # The worker's list: its rounds, the tiles inside its stretch, and the parts at the two ends.
    in_rounds = rounds - ((rounds > 0) & (in_round(rounds - 1, me, WORKERS) >= count)).to(tl.int32)
    whole = in_rounds + tl.maximum(tail_tile - head_tile - 1, 0)
    step = tl.arange(0, _TILES)
    # These are read before the parts are worked out, which hides the wait for them.
    tasks = _read_whole(tables, step, in_rounds, whole, head_tile, WORKERS)
    head = _my_part(head, has_head, head_at, line, sharing)
    tail = _my_part(tail, has_tail, tail_at, line, sharing)
    with_head = whole + (head.parts > 0).to(tl.int32)
    length = with_head + (tail.parts > 0).to(tl.int32)
    mine = _List(WORKERS + me * (rounds + 2) + head_tile - dealt, length)
    _link(tables, mine, step, tasks, step < whole)
    for _ in range(_TILES, whole, _TILES):
        step += _TILES
        tasks = _read_whole(tables, step, in_rounds, whole, head_tile, WORKERS)
        _link(tables, mine, step, tasks, step < whole)
    _link(tables, mine, whole, head, head.parts > 0)
    _link(tables, mine, with_head, tail, tail.parts > 0)
    write_task(tables.tasks, me, _no_task(), length == 0)
    write_task(tables.parts, 2 * me, head, True)
    write_task(tables.parts, 2 * me + 1, tail, True)


@triton.jit
def _no_task():
    return Task(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, -1)


@triton.jit
def _sum_both(one, other):
    """Two sums for the barriers of one."""
    return tl.split(tl.sum(tl.join(one, other), 0))


@triton.jit
def _find_ends(tables, dealt, count, line):
    """The tiles in which this worker's stretch begins and ends, and their places on the line."""
    head_tile, head_at = dealt, line.my_begin * 0
    tail_tile, tail_at = head_tile, head_at
    first = dealt // 4 * 4  # a thread then holds four neighbours, and the cumsum is quicker
    while (tail_tile >= first) & (first < count) & (dealt < count):
        index = tl.multiple_of(first, 4) + tl.arange(0, 4 * _TILES)
        costs = tl.load(tables.costs + index, index < count, 0).to(head_at.dtype)
        costs = tl.where(index >= dealt, costs, 0)
        tile_ends = tail_at + tl.cumsum(costs, 0)
        head_tile, head_at = _skip(head_tile, head_at, costs, tile_ends <= line.my_begin)
        tail_tile, tail_at = _skip(tail_tile, tail_at, costs, tile_ends <= line.my_end)
        first += 4 * _TILES
    return head_tile, head_at, tail_tile, tail_at


@triton.jit
def _skip(tile, at, costs, is_before):
    """Move along the line, from a tile that begins `at`, past those that lie before a place."""
    passed = tl.where(is_before, costs, 0)
    tiles, keys = _sum_both((passed > 0).to(passed.dtype), passed)
    return tile + tiles.to(tl.int32), at + keys


@triton.jit
def _read_whole(tables, step, in_rounds, whole, head_tile, WORKERS: tl.constexpr):
    """The whole tile that this worker takes at `step`: from a round, or from after `head_tile`."""
    inside = head_tile + 1 + step - in_rounds
    tile = tl.where(step < in_rounds, in_round(step, tl.program_id(0), WORKERS), inside)
    return read_task(tables.tiles, tl.where(step < whole, tile, 0))


@triton.jit
def _my_part(tile, exists, at, line, sharing):
    """This worker's task in a tile that begins `at`. If it has no keys there, `parts` is 0."""
    blocks = tl.where(exists, tl.cdiv(tile.stop - tile.start, sharing.BLOCK_N), 0)
    first, last = _cut(line.my_begin - at, blocks, sharing), _cut(line.my_end - at, blocks, sharing)
    firsts, lasts = _cut(line.begins - at, blocks, sharing), _cut(line.ends - at, blocks, sharing)
    # One sum gives three counts of workers, in ten bits each.
    shares = firsts < lasts
    counts = tl.sum(
        shares.to(tl.int32)
        + tl.where(shares & (firsts < first), 2**10, 0)
        + tl.where(lasts == 0, 2**20, 0)
    )
    parts, parts_before, workers_before = counts % 2**10, counts // 2**10 % 2**10, counts // 2**20
    # A tile's parts are no more than the workers that it spans, so these numbers never collide.
    first_part = 2 * workers_before
    stop = tl.minimum(tile.start + last * sharing.BLOCK_N, tile.stop)
    # Tiles of one head are cut at different keys. They still read a key at the same time, and so
    # share it in L2, if each goes by the key's block modulo the length of a stretch.
    rotation = last % tl.maximum((line.my_end - line.my_begin).to(tl.int32) // sharing.BLOCK_N, 1)
    return Task(
        tile.request,
        tile.head,
        tile.first_row,
        tile.rows,
        tile.first_token,
        tile.shift,
        tile.start + first * sharing.BLOCK_N,
        stop,
        tl.where((stop + sharing.BLOCK_M <= tile.stop) & (rotation < last - first), rotation, 0),
        tl.where(first < last, parts, 0),
        first_part,
        first_part + parts_before,
        -1,
    )


@triton.jit
def _cut(place, blocks, sharing):
    """The block at a place in a tile. A cut that would leave too short a part moves to the end."""
    block = tl.minimum(tl.maximum(place, 0) // sharing.BLOCK_N, blocks).to(tl.int32)
    is_close = tl.minimum(block, blocks - block) * sharing.BLOCK_N < sharing.SHORTEST_SPLIT
    return tl.where(is_close, tl.where(2 * block < blocks, 0, blocks), block)


@triton.jit
def _link(tables, mine, step, task, wanted):
    """Write the task that this worker takes at `step`."""
    index = tl.where(step == 0, tl.program_id(0), mine.base + step)
    following = tl.where(step + 1 < mine.length, mine.base + step + 1, -1)
    write_task(tables.tasks, index, task[: FIELDS - 1] + (following,), wanted)  # noqa: RUF005
