"""Join the partial results of a request whose keys were shared among several decode programs.

Each program stores its part and counts itself in. The last to arrive merges all the parts, so no
program ever waits for another, and no second launch is needed.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import group


def workspace(columns: int, workers: int, rows: int, dim: int, like: Tensor) -> tuple[Tensor, ...]:
    """For each part: its output, log2 of its softmax denominator, and a count of arrivals."""
    cells = columns * 2 * workers
    return (
        like.new_empty((cells, rows, dim), dtype=torch.float32),
        like.new_empty((cells, rows), dtype=torch.float32),
        like.new_zeros(cells, dtype=torch.int32),
    )


@triton.jit
def _cell(part):
    return tl.program_id(0) * 2 * tl.num_programs(1) + part


@triton.jit
def counter(space, first_part):
    return space[2] + _cell(first_part)


@triton.jit
def store_part(space, part, result, lse, row, d, ROWS: tl.constexpr):
    """result [M,D] and lse [M], with their indices row [M] and d [1,D]."""
    results, lses, _ = space
    at = _cell(part) * ROWS + row
    tl.store(results + at[:, None] * d.shape[1] + d, result, mask=(row < ROWS)[:, None])
    tl.store(lses + at, lse, mask=row < ROWS)


@triton.jit
def arrive(
    space, first_part, parts, out, request, column, row, d, DIM: tl.constexpr, STEP: tl.constexpr
):
    """Count this program in, once all its threads have stored their part. The last one merges.

    row [ROWS] and d [1,D] are indices. STEP parts are loaded before the first of them is used.
    """
    ROWS: tl.constexpr = row.shape[0]
    WIDTH: tl.constexpr = d.shape[1]
    results, lses, _ = space
    if tl.atomic_add(counter(space, first_part), 1, sem="acq_rel", scope="gpu") == parts - 1:
        tl.store(counter(space, first_part), 0)  # ready for the next call
        row_sum = (row * 0).to(tl.float32)  # zeros, in the layout that the caller chose
        row_max = row_sum - float("inf")
        acc = row_sum[:, None] + (d * 0).to(tl.float32)
        for first in range(0, parts, STEP):
            at = _cell(first_part + first) * ROWS + row
            first_lse, first_result = lses + at, results + (at[:, None] * WIDTH + d)
            lse, result = (), ()
            for i in tl.static_range(STEP):
                live = first + i < parts
                lse += (tl.load(first_lse + i * ROWS, live, float("-inf")),)  # type: ignore[assignment]
                result += (tl.load(first_result + i * ROWS * WIDTH, live, 0.0),)  # type: ignore[assignment]
            old_max = row_max
            for i in tl.static_range(STEP):
                row_max = tl.maximum(row_max, lse[i])
            rescale = tl.exp2(old_max - row_max)
            acc, row_sum = acc * rescale[:, None], row_sum * rescale
            for i in tl.static_range(STEP):
                weight = tl.exp2(lse[i] - row_max)
                acc, row_sum = acc + weight[:, None] * result[i], row_sum + weight
        group.store(out, request, column, row[:, None], d, acc * (1 / row_sum)[:, None], DIM)
