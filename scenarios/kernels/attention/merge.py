"""Join the partial results of a request whose keys were shared among several decode programs.

Each program stores its part and counts itself in. The last to arrive merges all the parts, so no
program ever waits for another, and no second launch is needed. That is slow for many parts, which
are left to the kernel of combine.py.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from . import group


class Results(NamedTuple):
    """All are contiguous. Each column of the grid has two cells for each worker."""

    out: Any  # [tokens,Hq,Dv]
    lse: Any  # [tokens,Hq], or None
    part_out: Any  # [cells,BLOCK_M,Dv]
    part_lse: Any  # [cells,BLOCK_M], in base 2
    arrivals: Any  # [cells], counted in the cell of a request's first part


@triton.jit
def _cell(part):
    return tl.program_id(0) * 2 * tl.num_programs(1) + part


@triton.jit
def counter(results, task):
    return results.arrivals + _cell(task.first_part)


@triton.jit
def store_part(results, task, result, lse, row, d, shape):
    """result [M,D] and lse [M], with their indices row [M] and d [1,D]."""
    at, live = _cell(task.part) * shape.BLOCK_M + row, row < shape.BLOCK_M
    target = results.part_out + at[:, None] * shape.V_DIM + d
    tl.store(target, result, mask=live[:, None] & (d < shape.V_DIM))
    tl.store(results.part_lse + at, lse, mask=live)


@triton.jit
def arrive(results, task, column, row, d, DIM: tl.constexpr, STEP: tl.constexpr):
    """Count this program in, once all its threads have stored their part. The last one merges.

    row [ROWS] and d [1,D] are indices. STEP parts are loaded before the first of them is used.
    """
    ROWS: tl.constexpr = row.shape[0]
    if tl.atomic_add(counter(results, task), 1, sem="acq_rel", scope="gpu") == task.parts - 1:
        tl.store(counter(results, task), 0)  # ready for the next call
        row_sum = (row * 0).to(tl.float32)  # zeros, in the layout that the caller chose
        row_max = row_sum - float("inf")
        acc = row_sum[:, None] + (d * 0).to(tl.float32)
        for first in range(0, task.parts, STEP):
            at = _cell(task.first_part + first) * ROWS + row
            first_lse = results.part_lse + at
            first_result = results.part_out + (at[:, None] * DIM + d)
            lse, result = (), ()
            for i in tl.static_range(STEP):
                live = first + i < task.parts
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
        group.store(results, task.first_token, column, row, d, acc, row_max + tl.log2(row_sum), DIM)
