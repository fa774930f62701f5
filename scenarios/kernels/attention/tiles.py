"""Where a tile's rows lie among the queries and the results."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .variant import absorb_sinks, load_sinks

LN_2 = tl.constexpr(0.6931471805599453)


class Results(NamedTuple):
    """All are contiguous."""

    out: Any  # [tokens,Hq,Dv]
    lse: Any  # [tokens,Hq], or None
    part_out: Any  # [parts,BLOCK_M,Dv], in the dtype of `out`
    part_lse: Any  # [parts,BLOCK_M], in base 2
    q_heads: Any
    sinks: Any  # [Hq], or None


@triton.jit
def query_of(task, row, shape):
    """The token in q and the head of each of a tile's rows."""
    row = (task.first_row + row).to(tl.uint32)  # divides in fewer instructions
    token = row // shape.GROUP
    if shape.PAGE_SIZE != 0:
        token += task.first_token
    return token, task.head * shape.GROUP + row % shape.GROUP


@triton.jit
def has_row(task, row):
    return row < task.rows - task.first_row


@triton.jit
def result_rows(results, task, is_whole, row, shape):
    """Where a tile's rows go: in the output if it `is_whole`, and otherwise among the parts."""
    in_out = task.first_token * results.q_heads + task.head * shape.GROUP + task.first_row
    first = tl.where(is_whole, in_out, task.part * shape.BLOCK_M)
    other_heads = tl.where(is_whole, results.q_heads - shape.GROUP, 0)  # between two tokens
    token = (task.first_row + row).to(tl.uint32) // shape.GROUP
    return (first + row + token * other_heads).to(tl.int64)


@triton.jit
def close_softmax(results, task, is_whole, row, live, row_max, row_sum, shape):
    """Store the log-sum-exp of the `live` rows. Returns the factor that normalises their sums."""
    rescale = 1.0
    if results.sinks is not None:
        sink = load_sinks(results.sinks, query_of(task, row, shape)[1], live & is_whole)
        row_max, row_sum, rescale = absorb_sinks(sink, row_max, row_sum)
    if not is_whole:
        at = results.part_lse + task.part * shape.BLOCK_M + row
        tl.store(at, row_max + tl.log2(row_sum), mask=live)
    elif results.lse is not None:
        lse = (row_max + tl.log2(row_sum)) * LN_2
        tl.store(results.lse + result_rows(results, task, is_whole, row, shape), lse, mask=live)
    return tl.where(row_sum == 0, 0.0, rescale / row_sum)  # a row may see no key of a part


@triton.jit
def store_result(results, task, is_whole, row, live, d, values, shape):
    """values [M,BLOCK_DV], with their indices row [M] and d [1,BLOCK_DV]."""
    target = tl.where(is_whole, results.out, results.part_out)
    starts = result_rows(results, task, is_whole, row, shape) * shape.V_DIM
    tl.store((target + starts)[:, None] + d, values, mask=live[:, None] & (d < shape.V_DIM))
