"""Decode in plain Triton, with every variant.

In MLA, K is a token's rotary key and V its latent. A second query, `qv`, is scored against V, so
one load of the latent serves both products.
"""

from typing import Any

import triton
import triton.language as tl

from .. import chips, group, merge, softmax
from ..cache import Cache, load_rows, locate, offset, store_rows
from ..decode_schedule import read_segment
from ..operands import load_block
from ..softmax import absorb, dot
from ..variant import absorb_sinks, capped


def tuning(chip: chips.Chip, cache: Cache, rows: int) -> tuple[int, dict[str, Any]]:
    """The keys of a block, and this kernel's options."""
    width = max(cache.block_dim, cache.block_v_dim)
    if width <= 256:
        block, warps = min(64, 4096 // width), 4
    else:  # a latent, whose accumulator needs the registers of 256 threads
        block, warps = 64 if chip.shared_bytes >= 128 << 10 else 32, 256 // chip.warp_size
    step = max(1, min(4, 16384 // (rows * cache.block_v_dim)))  # as registers allow
    return block, {"STEP": step, "num_warps": warps, "num_stages": 3}


@triton.jit(do_not_specialize=["table_stride"])
def attend(
    segments,
    operands,
    table_stride,
    new,
    qv,
    results,
    scale,
    kv_scales,
    variant,
    shape,
    TOKENS: tl.constexpr,
    STEP: tl.constexpr,  # of a merge
):
    ROWS: tl.constexpr = max(shape.BLOCK_M, group.PRODUCT_ROWS)
    column, row = group.column(shape), tl.arange(0, ROWS)
    d, dv = tl.arange(0, shape.BLOCK_D)[None, :], tl.arange(0, shape.BLOCK_DV)[None, :]
    index = tl.program_id(1)
    while index >= 0:
        segment = read_segment(segments, index)
        request, stop, q_strides = segment.request, segment.stop, operands.q_strides
        queries = group.load(operands.q, q_strides, request, column, row[:, None], d, shape.DIM)
        if qv is not None:
            v_queries = group.load(qv, q_strides, request, column, row[:, None], dv, shape.V_DIM)
        is_last = stop == segment.length
        if new is not None and is_last:
            _append(operands, table_stride, new, kv_scales, segment, column.head, shape, TOKENS)
            stop += TOKENS - 1

        row_max, row_sum, acc = softmax.empty(ROWS, shape.BLOCK_DV)
        for first in range(segment.start, stop, shape.BLOCK_N):
            key = first + tl.arange(0, shape.BLOCK_N)
            keys, values = load_block(
                operands, table_stride, request, column.head, key, key < stop, shape
            )
            scores = dot(queries, tl.trans(keys))
            if qv is not None:
                scores = dot(v_queries, tl.trans(values), scores)
            seen = (key < stop)[None, :]
            if TOKENS > 1:
                own_token = (column.first_q_head + row) // (shape.GROUP // TOKENS)
                seen &= key[None, :] < segment.length + own_token[:, None]
            scores = tl.where(seen, capped(scores, variant), float("-inf"))
            row_max, row_sum, acc = absorb(scores, values, row_max, row_sum, acc, scale)

        sunk = is_last & (row < column.q_heads)  # in one part of a request only
        row_max, row_sum, rescale = absorb_sinks(
            variant.sinks, column.first_q_head + row, sunk, row_max, row_sum
        )
        acc *= (kv_scales[1] * rescale / row_sum)[:, None]
        if segment.parts == 1:
            group.store(results.out, request, column, row[:, None], dv, acc, shape.V_DIM)
        else:
            lse = row_max + tl.log2(row_sum)
            merge.store_part(results, segment, acc, lse, row, dv, shape)
            if results.arrivals is not None:
                tl.debug_barrier()
                rows = tl.arange(0, shape.BLOCK_M)
                merge.arrive(results, segment, column, rows, dv, shape.V_DIM, STEP)
        index = segment.following


@triton.jit
def _append(operands, table_stride, new, kv_scales, segment, head, shape, TOKENS: tl.constexpr):
    """Each column of a KV head stores the same new tokens, so that none waits for another."""
    request = segment.request
    token = tl.minimum(tl.arange(0, triton.next_power_of_2(TOKENS)), TOKENS - 1)
    position = segment.length - 1 + token
    page, slot = locate(operands.table, table_stride, request, position, True, shape.PAGE_SIZE)
    key = _new_rows(new.k, new.k_strides, request, head + token, shape.DIM, shape.BLOCK_D)
    value = _new_rows(new.v, new.v_strides, request, head + token, shape.V_DIM, shape.BLOCK_DV)
    k_rows = offset(operands.k_strides, page, slot, head)
    v_rows = offset(operands.v_strides, page, slot, head)
    store_rows(operands.k, k_rows, key, kv_scales[0], shape.DIM)
    store_rows(operands.v, v_rows, value, kv_scales[1], shape.V_DIM)
    tl.debug_barrier()


@triton.jit
def _new_rows(x, strides, request, index, DIM: tl.constexpr, WIDTH: tl.constexpr):
    starts = request.to(tl.int64) * strides[0] + index.to(tl.int64) * strides[1]
    return load_rows(x, starts, True, DIM, WIDTH, x.dtype.element_ty)
