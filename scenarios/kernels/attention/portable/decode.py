"""Decode in plain Triton, with every variant.

In MLA, K is a token's rotary key and V its latent. A second query, `qv`, is scored against V, so
one load of the latent serves both products.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents

from .. import group, merge, softmax
from ..cache import load_rows, locate, offset, store_rows
from ..operands import load_block
from ..softmax import absorb, dot
from ..tasks import first_task, has_last_key, read_task
from ..variant import absorb_sinks, capped, load_sinks


@triton.jit(do_not_specialize=["table_stride", "most_merged"])
def attend(
    tasks,
    operands,
    table_stride,
    new,
    qv,
    results,
    most_merged,  # requests in more parts are left to combine.py
    scale,
    kv_scales,
    variant,
    shape,
    TOKENS: tl.constexpr,
    STEP: tl.constexpr,  # of a merge
    PDL: tl.constexpr,  # whether combine.py's kernel follows as a dependent launch
):
    if PDL:
        gdc_launch_dependents()  # its programs are mostly idle, and can come and go meanwhile
    ROWS: tl.constexpr = max(shape.BLOCK_M, group.PRODUCT_ROWS)
    column, row = group.column(shape), tl.arange(0, ROWS)
    d, dv = tl.arange(0, shape.BLOCK_D)[None, :], tl.arange(0, shape.BLOCK_DV)[None, :]
    index = first_task(tasks, tl.program_id(1))
    while index >= 0:
        task = read_task(tasks, index)
        token, stop, q_strides = task.first_token, task.stop, operands.q_strides
        queries = group.load(operands.q, q_strides, token, column, row[:, None], d, shape.DIM)
        if qv is not None:
            v_queries = group.load(qv, q_strides, token, column, row[:, None], dv, shape.V_DIM)
        is_last = has_last_key(task)
        if new is not None and is_last:
            _append(operands, table_stride, new, kv_scales, task, column.head, shape, TOKENS)
        if is_last:
            stop += TOKENS - 1

        row_max, row_sum, acc = softmax.empty(ROWS, shape.BLOCK_DV)
        for first in range(task.start, stop, shape.BLOCK_N):
            key = first + tl.arange(0, shape.BLOCK_N)
            keys, values = load_block(
                operands, table_stride, task.request, column.head, key, key < stop, shape
            )
            scores = dot(queries, tl.trans(keys))
            if qv is not None:
                scores = dot(v_queries, tl.trans(values), scores)
            seen = (key < stop)[None, :]
            if TOKENS > 1:
                own_token = (column.first_q_head + row) // (shape.GROUP // TOKENS)
                seen &= key[None, :] <= task.shift + own_token[:, None]
            scores = tl.where(seen, capped(scores, variant), float("-inf"))
            row_max, row_sum, acc = absorb(scores, values, row_max, row_sum, acc, scale)

        rescale = 1.0
        if variant.sinks is not None:
            sunk = is_last & (row < column.q_heads)  # in one part of a request only
            sink = load_sinks(variant.sinks, column.first_q_head + row, sunk)
            row_max, row_sum, rescale = absorb_sinks(sink, row_max, row_sum)
        acc *= (kv_scales[1] * rescale / row_sum)[:, None]
        lse = row_max + tl.log2(row_sum)
        if task.parts == 1:
            group.store(results, token, column, row, dv, acc, lse, shape.V_DIM)
        else:
            merge.store_part(results, task, acc, lse, row, dv, shape)
            if task.parts <= most_merged:
                tl.debug_barrier()
                rows = tl.arange(0, shape.BLOCK_M)
                merge.arrive(results, task, column, rows, dv, shape.V_DIM, STEP)
        index = task.following


@triton.jit
def _append(operands, table_stride, new, kv_scales, task, head, shape, TOKENS: tl.constexpr):
    """Each column of a KV head stores the same new tokens, so that none waits for another."""
    request, row = task.request, task.first_token
    token = tl.minimum(tl.arange(0, triton.next_power_of_2(TOKENS)), TOKENS - 1)
    position = task.shift + token
    page, slot = locate(operands.table, table_stride, request, position, True, shape.PAGE_SIZE)
    key = _new_rows(new.k, new.k_strides, row, head + token, shape.DIM, shape.BLOCK_D)
    value = _new_rows(new.v, new.v_strides, row, head + token, shape.V_DIM, shape.BLOCK_DV)
    k_rows = offset(operands.k_strides, page, slot, head)
    v_rows = offset(operands.v_strides, page, slot, head)
    store_rows(operands.k, k_rows, key, kv_scales[0], shape.DIM)
    store_rows(operands.v, v_rows, value, kv_scales[1], shape.V_DIM)
    tl.debug_barrier()


@triton.jit
def _new_rows(x, strides, row, index, DIM: tl.constexpr, WIDTH: tl.constexpr):
    starts = row.to(tl.int64) * strides[0] + index.to(tl.int64) * strides[1]
    return load_rows(x, starts, True, DIM, WIDTH, x.dtype.element_ty)
