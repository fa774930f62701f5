"""Merges attention over one more part of the keys into a running result, in one pass."""

import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 2048  # elements for each program


def merge_states(total: Tensor, total_lse: Tensor, part: Tensor, part_lse: Tensor) -> None:
    """Updates `total` [B,S,H,D] and `total_lse` [B,S,H], which are fp32. A row is contiguous."""
    batch, tokens, heads, dim = total.shape
    block_d = triton.next_power_of_2(dim)
    block_rows = max(_BLOCK // block_d, 1)
    tensors = total, total_lse, part if part.stride(3) == 1 else part.contiguous(), part_lse
    _merge_states[(triton.cdiv(batch * tokens * heads, block_rows),)](
        *tensors,
        *(x.stride()[:3] for x in tensors),
        (batch, tokens, heads),
        DIM=dim,
        BLOCK_ROWS=block_rows,
        BLOCK_D=block_d,
    )


@triton.jit
def _offsets(row, sizes, strides):
    token = row // sizes[2]
    return (
        token // sizes[1] * strides[0] + token % sizes[1] * strides[1] + row % sizes[2] * strides[2]
    )


@triton.jit
def _merge_states(
    total,
    total_lse,
    part,
    part_lse,
    total_strides,
    total_lse_strides,
    part_strides,
    part_lse_strides,
    sizes,
    DIM: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_D: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    live, d = row < sizes[0] * sizes[1] * sizes[2], tl.arange(0, BLOCK_D)[None, :]
    total_lse += _offsets(row, sizes, total_lse_strides)
    old_lse = tl.load(total_lse, live, 0.0)
    new_lse = tl.load(part_lse + _offsets(row, sizes, part_lse_strides), live, 0.0)
    weight = tl.sigmoid(new_lse - old_lse)[:, None]

    mask = live[:, None] & (d < DIM)
    total += _offsets(row, sizes, total_strides)[:, None] + d
    old = tl.load(total, mask)
    new = tl.load(part + _offsets(row, sizes, part_strides)[:, None] + d, mask).to(tl.float32)
    tl.store(total, old + weight * (new - old), mask)
    tl.debug_barrier()  # several threads read each row's lse, and one of them overwrites it
    lse = tl.maximum(old_lse, new_lse) + tl.log(1 + tl.exp(-tl.abs(new_lse - old_lse)))
    tl.store(total_lse, lse, live)
