"""Decode: one query token a request, or a few, at the speed at which K and V can be read.

A program serves one KV head's whole query group, so each key is read once. The batch's keys are
shared evenly among the programs, whatever the requests' lengths. The grid is (column, worker): a
column is a KV head, and all columns follow one schedule. The kernel here is the portable one.

In MLA, K is a token's rotary key and V its latent. A second query, `qv`, is scored against V, so
one load of the latent serves both products.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..launch import Launch
from . import chips, decode_hopper, group, merge, softmax
from .cache import Cache, load_rows, locate, offset, store_rows
from .decode_schedule import decode_segments, read_segment
from .plan import Plan
from .softmax import absorb, dot
from .variant import Variant, absorb_sinks, capped


def plan(
    q: Tensor,  # [B,tokens*Hq,D]
    cache: Cache,
    lengths: tuple[int, ...],
    out: Tensor,  # contiguous, like q but Dv wide
    scale: float,
    variant: Variant,
    *,
    new: tuple[Tensor, Tensor] | None = None,  # K and V [B,tokens*Hkv,D] of the last tokens
    qv: Tensor | None = None,  # [B,tokens*Hq,Dv], with q's strides
    tokens: int = 1,  # several need a single KV head, and no variant
) -> Plan:
    chip = chips.chip_of(q.device)
    members = q.shape[1] // cache.heads
    most_rows = group.BLOCK_M.value * (1 if qv is None else 2)  # MLA's groups are far larger
    rows = min(max(4, triton.next_power_of_2(members)), most_rows)
    scale *= cache.k_scale
    plain = variant.is_plain and cache.is_plain and qv is None
    if chip.hopper and plain and decode_hopper.serves(cache):
        path, kernel, config = "Hopper decode", decode_hopper.attend, decode_hopper.arguments(cache)
        programs = chip.processors
    else:
        path, kernel, config = "portable decode", attend, _arguments(chip, cache)
        config |= {"variant": variant.for_products(scale), "qv": qv, "TOKENS": tokens}
        programs = chip.processors * 8 // config["num_warps"]
    columns = cache.heads * triton.cdiv(members, rows)
    # The schedule ends at a request's first new token, so that no cut falls among the new ones.
    segments = decode_segments(
        tuple(length - tokens + 1 for length in lengths),
        max(1, programs // columns),
        config["BLOCK_N"],
        variant.window,
        variant.chunk,
    )
    launch = Launch(
        kernel,
        (columns, segments.workers, 1),
        q.device,
        out=out,
        q=q,
        q_strides=q.stride()[:2],
        new=new,
        new_strides=new and (new[0].stride()[:2], new[1].stride()[:2]),
        space=merge.workspace(columns, segments.workers, rows, cache.block_v_dim, like=q),
        segments=torch.from_numpy(segments.tasks).to(q.device),
        scale=softmax.in_base_2(scale),
        GROUP=members,
        ROWS=rows,
        **cache.arguments(),
        **config,
    )
    return Plan([launch], out, path)


def _arguments(chip: chips.Chip, cache: Cache) -> dict[str, Any]:
    """What the portable kernel takes beyond the arguments that all do."""
    width = max(cache.block_dim, cache.block_v_dim)
    if width <= 256:
        block, warps = min(64, 4096 // width), 4
    else:  # a latent, whose accumulator needs the registers of 256 threads
        block, warps = 64 if chip.shared_bytes >= 128 << 10 else 32, 256 // chip.warp_size
    return {
        "kv_scales": (cache.k_scale, cache.v_scale),
        "V_DIM": cache.v_dim,
        "BLOCK_DV": cache.block_v_dim,
        "BLOCK_N": block,
        "num_warps": warps,
        "num_stages": 3,
    }


@triton.jit(do_not_specialize=["table_stride"])
def attend(
    out,
    q,
    qv,
    k,
    v,
    table,
    new,
    space,
    segments,
    q_strides,
    k_strides,
    v_strides,
    new_strides,
    table_stride,
    scale,
    kv_scales,
    variant,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    TOKENS: tl.constexpr,
    PAGE_SIZE: tl.constexpr,
    DIM: tl.constexpr,
    V_DIM: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_DV: tl.constexpr,
):
    BLOCK_M: tl.constexpr = max(ROWS, group.BLOCK_M)
    dtype: tl.constexpr = q.dtype.element_ty
    column = group.column(GROUP, ROWS)
    head, _, first_q_head, q_heads, _ = column
    row = tl.arange(0, BLOCK_M)
    d, dv = tl.arange(0, BLOCK_D)[None, :], tl.arange(0, BLOCK_DV)[None, :]
    index = tl.program_id(1)
    while index >= 0:
        request, start, stop, length, parts, first_part, part, index = read_segment(segments, index)
        queries = group.load(q, q_strides, request, column, row[:, None], d, DIM)
        if qv is not None:
            v_queries = group.load(qv, q_strides, request, column, row[:, None], dv, V_DIM)
        is_last = stop == length
        if new is not None and is_last:
            # Each column of a KV head stores the same new tokens, so that none waits for another.
            token = tl.minimum(tl.arange(0, triton.next_power_of_2(TOKENS)), TOKENS - 1)
            page, slot = locate(table, table_stride, request, length - 1 + token, True, PAGE_SIZE)
            key = _new_rows(new[0], new_strides[0], request, head + token, DIM, BLOCK_D)
            value = _new_rows(new[1], new_strides[1], request, head + token, V_DIM, BLOCK_DV)
            store_rows(k, offset(k_strides, page, slot, head), key, kv_scales[0], DIM)
            store_rows(v, offset(v_strides, page, slot, head), value, kv_scales[1], V_DIM)
            tl.debug_barrier()
            stop += TOKENS - 1

        row_max, row_sum, acc = softmax.empty(BLOCK_M, BLOCK_DV)
        for first in range(start, stop, BLOCK_N):
            position = first + tl.arange(0, BLOCK_N)
            live = position < stop
            pages, slots = locate(table, table_stride, request, position, live, PAGE_SIZE)
            k_rows = offset(k_strides, pages, slots, head)
            v_rows = offset(v_strides, pages, slots, head)
            keys = load_rows(k, k_rows, live[:, None], DIM, BLOCK_D, dtype)
            values = load_rows(v, v_rows, live[:, None], V_DIM, BLOCK_DV, dtype)
            scores = dot(queries, tl.trans(keys))
            if qv is not None:
                scores = dot(v_queries, tl.trans(values), scores)
            seen = live[None, :]
            if TOKENS > 1:
                own_token = (first_q_head + row) // (GROUP // TOKENS)
                seen &= position[None, :] < length + own_token[:, None]
            scores = tl.where(seen, capped(scores, variant), float("-inf"))
            row_max, row_sum, acc = absorb(scores, values, row_max, row_sum, acc, scale)

        sunk = is_last & (row < q_heads)  # in one part of a request only
        row_max, row_sum, rescale = absorb_sinks(
            variant.sinks, first_q_head + row, sunk, row_max, row_sum
        )
        acc *= (kv_scales[1] * rescale / row_sum)[:, None]
        if parts == 1:
            group.store(out, request, column, row[:, None], dv, acc, V_DIM)
        else:
            merge.store_part(space, part, acc, row_max + tl.log2(row_sum), row, dv, ROWS)
            tl.debug_barrier()
            STEP: tl.constexpr = max(1, min(4, 16384 // (ROWS * BLOCK_DV)))  # as registers allow
            rows = tl.arange(0, ROWS)
            merge.arrive(space, first_part, parts, out, request, column, rows, dv, V_DIM, STEP)


@triton.jit
def _new_rows(x, strides, request, index, DIM: tl.constexpr, WIDTH: tl.constexpr):
    starts = request.to(tl.int64) * strides[0] + index.to(tl.int64) * strides[1]
    return load_rows(x, starts, True, DIM, WIDTH, x.dtype.element_ty)
