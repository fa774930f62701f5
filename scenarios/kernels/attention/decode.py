"""Decode: one query token a request, at the speed at which K and V can be read.

A program serves one KV head's whole query group, so each key is read once. The batch's keys are
shared evenly among the programs, whatever the requests' lengths. The grid is (column, worker): a
column is a KV head, and all columns follow one schedule. The kernel here is the portable one.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..launch import Launch
from . import chips, decode_hopper, group, merge, schedule
from .cache import Cache, load_new, locate, offset
from .group import BLOCK_M
from .softmax import absorb, dot, score_scale
from .tasks import read_task


def plan(
    q: Tensor,  # [B,Hq,D]
    cache: Cache,
    out: Tensor,  # contiguous, with q's elements
    new: tuple[Tensor, Tensor] | None = None,  # K and V [B,Hkv,D] of each request's last token
) -> Launch:
    chip = chips.chip_of(q.device)
    members = q.shape[1] // cache.heads
    rows = min(max(4, triton.next_power_of_2(members)), BLOCK_M.value)
    columns = cache.heads * triton.cdiv(members, rows)
    if chip.hopper and decode_hopper.serves(cache):
        kernel, config = decode_hopper.attend, decode_hopper.arguments(cache)
        programs = chip.processors
    else:
        kernel, config = attend, {"BLOCK_N": min(64, 4096 // cache.block_dim), "num_stages": 3}
        programs = 2 * chip.processors
    segments = schedule.decode_segments(
        cache.lengths, max(1, programs // columns), config["BLOCK_N"]
    )
    return Launch(
        kernel,
        (columns, segments.workers, 1),
        out=out,
        q=q,
        q_strides=q.stride()[:2],
        new=new,
        new_strides=new and (new[0].stride()[:2], new[1].stride()[:2]),
        space=merge.workspace(columns, segments.workers, rows, cache.block_dim, like=q),
        segments=torch.from_numpy(segments.tasks).to(q.device),
        scale=score_scale(cache.dim),
        GROUP=members,
        ROWS=rows,
        **cache.arguments(),
        **config,
    )


@triton.jit(do_not_specialize=["table_stride"])
def attend(
    out,
    q,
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
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    PAGE_SIZE: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
):
    column = group.column(GROUP, ROWS)
    head, rank = column[0], column[1]
    row, d = tl.arange(0, BLOCK_M), tl.arange(0, BLOCK_D)
    index = tl.program_id(1)
    while index >= 0:
        request, start, stop, length, parts, first_part, part, index = read_task(segments, index)
        queries = group.load(q, q_strides, request, column, row[:, None], d[None, :], DIM)
        row_max = tl.full([BLOCK_M], float("-inf"), tl.float32)
        row_sum = tl.zeros([BLOCK_M], tl.float32)
        acc = tl.zeros([BLOCK_M, BLOCK_D], tl.float32)
        if new is not None and stop == length:
            # The new token opens the softmax, so that nothing reads its slot in the cache.
            key, value = load_new(new, new_strides, request, head, d, d, DIM)
            row_max = tl.sum(queries.to(tl.float32) * key.to(tl.float32)[None, :], 1) * scale
            row_sum += 1.0
            acc += value.to(tl.float32)[None, :]
            stop -= 1
            page, slot = locate(table, table_stride, request, stop, True, PAGE_SIZE)
            appended = (d < DIM) & (rank == 0)
            tl.store(k + offset(k_strides, page, slot, head) + d, key, mask=appended)
            tl.store(v + offset(v_strides, page, slot, head) + d, value, mask=appended)

        for first in range(start, stop, BLOCK_N):
            position = first + tl.arange(0, BLOCK_N)
            live = position < stop
            pages, slots = locate(table, table_stride, request, position, live, PAGE_SIZE)
            k_rows = k + offset(k_strides, pages, slots, head)
            v_rows = v + offset(v_strides, pages, slots, head)
            kv_mask = live[:, None] & (d < DIM)[None, :]
            keys = tl.load(k_rows[:, None] + d[None, :], mask=kv_mask, other=0.0)  # [N,D]
            values = tl.load(v_rows[:, None] + d[None, :], mask=kv_mask, other=0.0)
            scores = tl.where(live[None, :], dot(queries, tl.trans(keys)), float("-inf"))
            row_max, row_sum, acc = absorb(scores, values, row_max, row_sum, acc, scale)

        acc *= (1 / row_sum)[:, None]
        if parts == 1:
            group.store(out, request, column, row[:, None], d[None, :], acc, DIM)
        else:
            merge.store_part(space, part, acc, row_max + tl.log2(row_sum), row, d[None, :], ROWS)
            tl.debug_barrier()
            rows = tl.arange(0, ROWS)
            merge.arrive(space, first_part, parts, out, request, column, rows, d[None, :], DIM, 4)
