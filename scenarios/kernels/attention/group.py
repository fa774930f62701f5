"""The query heads of a decode program: those of one KV head, or some of them if they are many.

In the decode kernels, `shape.BLOCK_M` is the most query heads that a program serves.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .tiles import LN_2

# The rows of a program's matrix products: the least that they take, and the most that it serves.
PRODUCT_ROWS = tl.constexpr(16)


class Column(NamedTuple):
    """What the programs in one column of the grid serve."""

    head: Any  # of K and V
    rank: Any  # among that head's columns
    first_q_head: Any
    q_heads: Any
    all_q_heads: Any  # of the whole model


class Tile(NamedTuple):
    """The fields of a task that tiles.py reads."""

    head: Any
    first_row: Any
    rows: Any
    first_token: Any
    parts: Any
    first_part: Any
    part: Any


def columns(kv_heads: int, group: int, rows: int) -> int:
    """The width of the grid, if a program serves up to `rows` query heads."""
    return kv_heads * -(-group // rows)


@triton.jit
def column(shape):
    RANKS: tl.constexpr = (shape.GROUP + shape.BLOCK_M - 1) // shape.BLOCK_M
    head, rank = tl.program_id(0) // RANKS, tl.program_id(0) % RANKS
    first = head * shape.GROUP + rank * shape.BLOCK_M
    count = tl.minimum(shape.BLOCK_M, (head + 1) * shape.GROUP - first)
    return Column(head, rank, first, count, tl.num_programs(0) // RANKS * shape.GROUP)


@triton.jit
def as_tile(task, first_cell, parts, shape):
    """The query heads of a column as a tile of one token. Its parts begin at `first_cell`."""
    own = column(shape)
    return Tile(
        own.head,
        own.rank * shape.BLOCK_M,
        task.rows * shape.GROUP,
        task.first_token,
        parts,
        first_cell + task.first_part,
        first_cell + task.part,
    )


@triton.jit
def load(q, strides, token, column, row, d, DIM: tl.constexpr):
    """Queries from q [tokens,Hq,D], with zeros in the rows and lanes that only fill the tile."""
    q_head = (column.first_q_head + row).to(tl.int64)
    rows = q + token.to(tl.int64) * strides[0] + q_head * strides[2]
    return tl.load(rows + d, mask=(row < column.q_heads) & (d < DIM), other=0.0)


@triton.jit
def store(results, token, column, row, d, result, lse, DIM: tl.constexpr):
    """result [M,D] and its lse [M] in base 2, with their indices row [M] and d [1,D]."""
    at = token.to(tl.int64) * column.all_q_heads + column.first_q_head + row
    live = row < column.q_heads
    target = results.out + at[:, None] * DIM + d
    tl.store(target, result.to(target.dtype.element_ty), mask=live[:, None] & (d < DIM))
    if results.lse is not None:
        tl.store(results.lse + at, lse * LN_2, mask=live)
