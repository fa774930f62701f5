"""Join the partial results of a request whose keys were shared among several decode programs.

Each program stores its part and counts itself in. The last to arrive merges all the parts, so no
program ever waits for another, and no second launch is needed. The workspace is
(results [columns,parts,ROWS,D], lse [columns,parts,ROWS], arrivals [columns,parts]), where a column
is a program's first grid index, and lse is log2 of a part's softmax denominator.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import group

DT = torch.float32


def workspace(columns: int, workers: int, rows: int, dim: int, like: Tensor) -> tuple[Tensor, ...]:
    parts = 2 * workers
    return (
        like.new_empty((columns, parts, rows, dim), dtype=DT),
        like.new_empty((columns, parts, rows), dtype=torch.float32),
        like.new_zeros((columns, parts), dtype=torch.int32),
    )


@triton.jit
def _cell(part):
    return tl.program_id(0) * 2 * tl.num_programs(1) + part


@triton.jit
def store_part(space, part, result, lse, row, d, ROWS: tl.constexpr):
    """result [M,D] and lse [M], with their indices row [M] and d [1,D]."""
    results, lses, _ = space
    at = _cell(part) * ROWS + row
    tl.store(results + at[:, None] * d.shape[1] + d, result, mask=(row < ROWS)[:, None])
    tl.store(lses + at, lse, mask=row < ROWS)


@triton.jit
def counter(space, first_part):
    return space[2] + _cell(first_part)


@triton.jit
def arrive(space, first_part, parts, out, request, column, step, row, d, DIM: tl.constexpr):
    """Count this program in, once all its threads have stored their part. The last one merges.

    step [P,1,1], row [1,ROWS,1] and d [1,1,D] are indices; P parts are loaded at a time.
    """
    results, lses, _ = space
    if tl.atomic_add(counter(space, first_part), 1, sem="acq_rel", scope="gpu") == parts - 1:
        tl.store(counter(space, first_part), 0)  # ready for the next call
        total = (row * 0).to(tl.float32)
        peak = total - float("inf")
        acc = total + (d * 0).to(tl.float32)
        for first in range(0, parts, step.shape[0]):
            live = first + step < parts
            at = _cell(first_part + first) * row.shape[1] + row
            lse = tl.load(
                lses + at + step * row.shape[1],
                mask=live,
                other=float("-inf"),
                cache_modifier=".cg",
            )
            source = results + (at * d.shape[2] + d) + step * (row.shape[1] * d.shape[2])
            result = tl.load(source, mask=live, other=0.0, cache_modifier=".cg")  # [P,ROWS,D]
            new_peak = tl.maximum(peak, tl.max(lse, 0)[None, :, :])
            weights, fade = tl.exp2(lse - new_peak), tl.exp2(peak - new_peak)
            acc = acc * fade + tl.sum(weights * result, 0)[None, :, :]
            total = total * fade + tl.sum(weights, 0)[None, :, :]
            peak = new_peak
        group.store(out, request, column, row, d, acc * (1 / total), DIM)
