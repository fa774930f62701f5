"""The query heads of a decode program: those of one KV head, or some of them if they are many."""

import triton
import triton.language as tl

# The rows of a program's matrix products: the least that they take, and the most that it serves.
BLOCK_M = tl.constexpr(16)


@triton.jit
def column(GROUP: tl.constexpr, ROWS: tl.constexpr):
    """This program's KV head, its rank among that head's columns, and its query heads.

    Those are given as the first of them, their number, and the number in the whole model.
    """
    RANKS: tl.constexpr = (GROUP + ROWS - 1) // ROWS
    head, rank = tl.program_id(0) // RANKS, tl.program_id(0) % RANKS
    count = tl.minimum(ROWS, GROUP - rank * ROWS)
    return head, rank, head * GROUP + rank * ROWS, count, tl.num_programs(0) // RANKS * GROUP


@triton.jit
def load(q, q_strides, request, column, row, d, DIM: tl.constexpr):
    """Queries from q [B,Hq,D], with zeros in the rows and lanes that only fill the tile."""
    _, _, first, count, _ = column
    rows = q + request.to(tl.int64) * q_strides[0] + (first + row).to(tl.int64) * q_strides[1]
    return tl.load(rows + d, mask=(row < count) & (d < DIM), other=0.0)


@triton.jit
def store(out, request, column, row, d, result, DIM: tl.constexpr):
    """Results into a contiguous out [B,Hq,D]."""
    _, _, first, count, q_heads = column
    rows = out + (request.to(tl.int64) * q_heads + first + row) * DIM
    tl.store(rows + d, result.to(out.dtype.element_ty), mask=(row < count) & (d < DIM))
