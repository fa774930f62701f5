"""Join the partial results of a request whose keys were shared among several decode programs.

Each program stores its part and counts itself in. The last to arrive merges all the parts, so no
program ever waits for another, and no second launch is needed.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import group


class Results(NamedTuple):
    out: Any
    part_out: Any
    part_lse: Any  # in base 2
    arrivals: Any  # counted in the cell of a request's first part


def allocate(out: Tensor, columns: int, workers: int, rows: int, dim: int) -> Results:
    cells = columns * 2 * workers
    return Results(
        out,
        out.new_empty((cells, rows, dim), dtype=torch.float32),
        out.new_empty((cells, rows), dtype=torch.float32),
        out.new_zeros(cells, dtype=torch.int32),
    )


@triton.jit
def _cell(part):
    return tl.program_id(0) * 2 * tl.num_programs(1) + part


@triton.jit
def counter(results, segment):
    return results.arrivals + _cell(segment.first_part)


@triton.jit
def store_part(results, segment, result, lse, row, d, ROWS: tl.constexpr):
    """result [M,D] and lse [M], with their indices row [M] and d [1,D]."""
    at = _cell(segment.part) * ROWS + row
    tl.store(results.part_out + at[:, None] * d.shape[1] + d, result, mask=(row < ROWS)[:, None])
    tl.store(results.part_lse + at, lse, mask=row < ROWS)


@triton.jit
def arrive(results, segment, column, row, d, DIM: tl.constexpr, STEP: tl.constexpr):
    """Count this program in, once all its threads have stored their part. The last one merges.

    row [ROWS] and d [1,D] are indices. STEP parts are loaded before the first of them is used.
    """
    ROWS: tl.constexpr = row.shape[0]
    WIDTH: tl.constexpr = d.shape[1]
    if tl.atomic_add(counter(results, segment), 1, sem="acq_rel", scope="gpu") == segment.parts - 1:
        tl.store(counter(results, segment), 0)  # ready for the next call
        row_sum = (row * 0).to(tl.float32)  # zeros, in the layout that the caller chose
        row_max = row_sum - float("inf")
        acc = row_sum[:, None] + (d * 0).to(tl.float32)
        for first in range(0, segment.parts, STEP):
            at = _cell(segment.first_part + first) * ROWS + row
            first_lse = results.part_lse + at
            first_result = results.part_out + (at[:, None] * WIDTH + d)
            lse, result = (), ()
            for i in tl.static_range(STEP):
                live = first + i < segment.parts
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
        acc *= (1 / row_sum)[:, None]
        group.store(results.out, segment.request, column, row[:, None], d, acc, DIM)
