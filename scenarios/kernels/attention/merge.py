"""Join the partial results of a request whose keys were shared among several decode programs.

Each program stores its part and counts itself in. The last to arrive merges all the parts, so no
program ever waits for another, and no second launch is needed. That is slow for many parts, which
are left to the kernel of combine.py.
"""

from itertools import product
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..launch import Launch
from . import combine, group, tiles
from .decode_schedule import Schedule, Segment
from .operands import Shape
from .tasks import Task


class Results(NamedTuple):
    out: Any
    part_out: Any
    part_lse: Any  # in base 2
    arrivals: Any  # counted in the cell of a request's first part; None if `combine` merges


def plan(
    out: Tensor, schedule: Schedule, kv_heads: int, shape: Shape, most_parts: int
) -> tuple[Results, list[Launch]]:
    """Where a decode kernel that can merge `most_parts` stores, and the launches that follow it."""
    members, rows = shape.GROUP.value, shape.BLOCK_M.value
    columns = list(product(range(kv_heads), range(0, members, rows)))
    each = 2 * schedule.workers
    part_out = out.new_empty((len(columns) * each, rows, out.shape[-1]), dtype=torch.float32)
    part_lse = part_out.new_empty(part_out.shape[:2])
    split = [segment for segment in schedule.segments if segment.parts > 1]
    if all(segment.parts <= most_parts for segment in split):
        return Results(out, part_out, part_lse, out.new_zeros(len(part_out), dtype=torch.int32)), []
    tasks = [
        _as_task(segment, head, first_row, members, column * each)
        for column, (head, first_row) in enumerate(columns)
        for segment in split
    ]
    table = torch.tensor(tasks, dtype=torch.int32, device=out.device)
    merged = tiles.Results(out, None, part_out, part_lse, kv_heads * members, None)
    return Results(out, part_out, part_lse, None), [combine.launch(table, merged, shape)]


def _as_task(segment: Segment, head: int, first_row: int, rows: int, first_cell: int) -> Task:
    """A column's query heads are a tile of one token. Only what a merge reads is set."""
    return Task(*[0] * len(Task._fields))._replace(
        head=head,
        first_row=first_row,
        rows=rows,
        first_token=segment.request,
        parts=segment.parts,
        first_part=first_cell + segment.first_part,
        part=first_cell + segment.part,
    )


@triton.jit
def _cell(part):
    return tl.program_id(0) * 2 * tl.num_programs(1) + part


@triton.jit
def counter(results, segment):
    return results.arrivals + _cell(segment.first_part)


@triton.jit
def store_part(results, segment, result, lse, row, d, shape):
    """result [M,D] and lse [M], with their indices row [M] and d [1,D]."""
    at, live = _cell(segment.part) * shape.BLOCK_M + row, row < shape.BLOCK_M
    target = results.part_out + at[:, None] * shape.V_DIM + d
    tl.store(target, result, mask=live[:, None] & (d < shape.V_DIM))
    tl.store(results.part_lse + at, lse, mask=live)


@triton.jit
def arrive(results, segment, column, row, d, DIM: tl.constexpr, STEP: tl.constexpr):
    """Count this program in, once all its threads have stored their part. The last one merges.

    row [ROWS] and d [1,D] are indices. STEP parts are loaded before the first of them is used.
    """
    ROWS: tl.constexpr = row.shape[0]
    if tl.atomic_add(counter(results, segment), 1, sem="acq_rel", scope="gpu") == segment.parts - 1:
        tl.store(counter(results, segment), 0)  # ready for the next call
        row_sum = (row * 0).to(tl.float32)  # zeros, in the layout that the caller chose
        row_max = row_sum - float("inf")
        acc = row_sum[:, None] + (d * 0).to(tl.float32)
        for first in range(0, segment.parts, STEP):
            at = _cell(segment.first_part + first) * ROWS + row
            first_lse = results.part_lse + at
            first_result = results.part_out + (at[:, None] * DIM + d)
            lse, result = (), ()
            for i in tl.static_range(STEP):
                live = first + i < segment.parts
                lse += (tl.load(first_lse + i * ROWS, live, float("-inf")),)  # type: ignore[assignment]
                result += (tl.load(first_result + i * ROWS * DIM, live & (d < DIM), 0.0),)  # type: ignore[assignment]
            old_max = row_max
            for i in tl.static_range(STEP):
                row_max = tl.maximum(row_max, lse[i])
            rescale = tl.exp2(old_max - row_max)
            acc, row_sum = acc * rescale[:, None], row_sum * rescale
            for i in tl.static_range(STEP):
                weight = tl.exp2(lse[i] - row_max)
                acc, row_sum = acc + weight[:, None] * result[i], row_sum + weight
        acc *= (1 / row_sum)[:, None]
        group.store(results.out, segment.request, column, row[:, None], d, acc, DIM)
