"""A task, and the tables of tasks that make up a schedule."""

from typing import Any, NamedTuple

import triton
import triton.language as tl


class Task(NamedTuple):
    """A tile of queries and a run of keys. In a kernel each field is an int32, or a block of them.

    The rows of a request's KV head are its queries, in the order (token, head of the group).
    For the decode kernels a request is one tile of one row, which stands for all its heads.
    """

    request: Any
    head: Any  # of K and V
    first_row: Any
    rows: Any  # of the whole request; 0 if there is no task
    first_token: Any  # of the request, among the packed tokens
    shift: Any  # the request's token t sees the keys up to t + shift
    start: Any  # the keys are those from `start` up to, but not including, `stop`
    stop: Any
    rotation: Any  # without a causal mask: how many of the last blocks are best taken out of turn
    parts: Any  # how many tasks share this tile's keys
    first_part: Any  # if several do: where their partial results begin ...
    part: Any  # ... and where this one's goes
    following: Any  # the index of the same worker's next task, -1, or tile_queue.QUEUED


FIELDS = tl.constexpr(len(Task._fields))


class Tables(NamedTuple):
    """Views of one int32 buffer."""

    tile_count: Any
    may_queue: Any  # 1 if the batch has several sections, and they outweigh its flat requests
    most_cost: Any  # no tile costs more
    queue: Any  # see tile_queue.py
    costs: Any  # of each tile, in keys
    sampled_costs: Any  # of one tile in every Hkv
    tasks: Any  # worker w starts with task w
    tiles: Any  # a task for each whole tile, in order; the indices of `tasks` run on into these
    parts: Any  # two for each worker: those of its tasks that share a tile
    arrivals: Any  # merge.py's counters, which are zero between calls


@triton.jit
def read_task(table, index):
    at = table + index * FIELDS
    fields = ()
    for field in tl.static_range(FIELDS):
        fields += (tl.load(at + field),)  # type: ignore[assignment]
    return Task(*fields)  # type: ignore[call-arg]


@triton.jit
def write_task(table, index, task, wanted):
    at = table + index * FIELDS
    for field in tl.static_range(FIELDS):
        tl.store(at + field, task[field], mask=wanted)


@triton.jit
def first_task(tasks, worker):
    """The index of a worker's first task, or -1 if it has none."""
    return tl.where(read_task(tasks, worker).rows > 0, worker, -1)


@triton.jit
def has_last_key(task):
    """Whether a decode's task ends with its query's own key."""
    return task.stop > task.shift
