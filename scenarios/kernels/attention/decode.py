"""Decode: one query token a request, at the speed at which K and V can be read.

A program serves one KV head's whole query group, so each key is read once. The batch's keys are
shared evenly among the programs, and a second launch merges the requests that were cut in two or
more. The programs of different heads walk the same tokens together, which keeps DRAM rows open.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from . import launch, schedule
from .cache import Cache, locate, offset
from .launch import Chip, Launch
from .softmax import absorb, dot, score_scale


@dataclass(frozen=True)
class Config:
    block: int  # keys a step
    stages: int
    warps: int
    programs: int
    overlap: bool
    early: bool = True
    evict: str = ""


def configure(chip: Chip, cache: Cache) -> Config:
    if not chip.hopper:
        return Config(min(64, 4096 // cache.block_dim), 2, 4, 2 * chip.processors, False)
    stages = 3 if cache.page_table is None else 5
    return Config(min(128, 8192 // cache.block_dim), stages, 4, 2 * chip.processors, True)


def launches(
    q: Tensor,  # [B,Hq,D]
    cache: Cache,
    out: Tensor,  # like q, contiguous
    new: tuple[Tensor, Tensor] | None = None,  # K and V [B,Hkv,D] of each request's last token
) -> list[Launch]:
    chip = launch.chip_of(q.device)
    config = configure(chip, cache)
    q_heads = q.shape[1]
    group = q_heads // cache.heads
    rows = min(max(16, triton.next_power_of_2(group)), 128, 8192 // cache.block_dim)
    columns = cache.heads * triton.cdiv(group, rows)
    segments, splits = schedule.decode_segments(
        cache.lengths, max(1, config.programs // columns), config.block
    )
    parts = int(splits[:, 2].sum()) if len(splits) else 1
    common = {
        "out": out,
        "partial": q.new_empty((parts, q_heads, cache.dim), dtype=torch.float32),
        "partial_lse": q.new_empty((parts, q_heads), dtype=torch.float32),
        "q_heads": q_heads,
        "OVERLAP": config.overlap,
        "EARLY": config.early,
        **({"launch_pdl": True} if config.overlap else {}),
    }
    new_k, new_v = new or (None, None)
    attend = Launch(
        _attend,
        (columns, segments.workers, 1),
        q=q,
        q_strides=q.stride()[:2],
        new_k=new_k,
        new_v=new_v,
        new_strides=(*new[0].stride()[:2], *new[1].stride()[:2]) if new else None,
        segments=torch.from_numpy(segments.tasks).to(q.device),
        scale=score_scale(cache.dim),
        GROUP=group,
        BLOCK_M=rows,
        BLOCK_N=config.block,
        EVICT=config.evict,
        num_warps=config.warps,
        num_stages=config.stages,
        **cache.arguments(),
        **common,
    )
    if not len(splits):
        return [attend]
    block_parts = 4 if splits[:, 2].max() <= 8 else 64
    block_heads = 8 if block_parts == 4 else 1
    merge = Launch(
        _merge,
        (len(splits), triton.cdiv(q_heads, block_heads), 1),
        splits=torch.from_numpy(splits).to(q.device),
        DIM=cache.dim,
        BLOCK_D=cache.block_dim,
        BLOCK_P=block_parts,
        BLOCK_H=block_heads,
        num_stages=1,
        **common,
    )
    return [attend, merge]


@triton.jit
def _read_segment(segments, index):
    """A row of `schedule.decode_segments`."""
    row = segments + index * 6
    request, start, stop = tl.load(row), tl.load(row + 1), tl.load(row + 2)
    return request, start, stop, tl.load(row + 3), tl.load(row + 4), tl.load(row + 5)


@triton.jit(do_not_specialize=["table_stride", "q_heads"])
def _attend(
    q,
    k,
    v,
    table,
    new_k,
    new_v,
    out,
    partial,  # [parts,Hq,D]: the output over one segment's keys
    partial_lse,  # [parts,Hq]: log2 of that segment's softmax denominator
    segments,
    q_strides,
    k_strides,
    v_strides,
    new_strides,
    table_stride,
    q_heads,
    scale,
    GROUP: tl.constexpr,
    PAGE_SIZE: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
    OVERLAP: tl.constexpr,
    EARLY: tl.constexpr,
    EVICT: tl.constexpr,
):
    ROW_TILES: tl.constexpr = (GROUP + BLOCK_M - 1) // BLOCK_M
    head = (tl.program_id(0) // ROW_TILES).to(tl.int64)
    row_tile = tl.program_id(0) % ROW_TILES
    member = row_tile * BLOCK_M + tl.arange(0, BLOCK_M)
    q_head = head * GROUP + member
    d = tl.arange(0, BLOCK_D)
    q_mask = (member < GROUP)[:, None] & (d < DIM)[None, :]

    request, start, stop, length, part, following = _read_segment(segments, tl.program_id(1))
    if OVERLAP:  # the kernel before may still be running: so far only the plan has been read
        gdc_wait()
        if EARLY:
            gdc_launch_dependents()
    while request >= 0:
        upcoming = _read_segment(segments, tl.maximum(following, 0))
        batch = request.to(tl.int64)
        q_rows = q + batch * q_strides[0] + q_head * q_strides[1]
        queries = tl.load(q_rows[:, None] + d[None, :], mask=q_mask, other=0.0)  # [M,D]
        if new_k is not None:
            new_k_row = new_k + batch * new_strides[0] + head * new_strides[1]
            new_v_row = new_v + batch * new_strides[2] + head * new_strides[3]
            appends = (stop == length) & (row_tile == 0)
            new_page, new_slot = locate(
                table, table_stride, request, length - 1, appends, PAGE_SIZE
            )
            new_key = tl.load(new_k_row + d, mask=appends & (d < DIM))
            new_value = tl.load(new_v_row + d, mask=appends & (d < DIM))

        peak = tl.full([BLOCK_M], float("-inf"), tl.float32)
        total = tl.zeros([BLOCK_M], tl.float32)
        acc = tl.zeros([BLOCK_M, BLOCK_D], tl.float32)
        for first in range(start, stop, BLOCK_N):
            position = first + tl.arange(0, BLOCK_N)
            live = position < stop
            page, slot = locate(table, table_stride, request, position, live, PAGE_SIZE)
            k_rows = k + offset(k_strides, page, slot, head)
            v_rows = v + offset(v_strides, page, slot, head)
            if new_k is not None:  # read at its source, so that nothing waits for the append
                k_rows = tl.where(position == length - 1, new_k_row, k_rows)
                v_rows = tl.where(position == length - 1, new_v_row, v_rows)
            mask = live[:, None] & (d < DIM)[None, :]
            keys = tl.load(
                k_rows[:, None] + d[None, :], mask=mask, other=0.0, eviction_policy=EVICT
            )  # [N,D]
            values = tl.load(
                v_rows[:, None] + d[None, :], mask=mask, other=0.0, eviction_policy=EVICT
            )
            scores = tl.where(live[None, :], dot(queries, tl.trans(keys)), float("-inf"))
            peak, total, acc = absorb(scores, values, peak, total, acc, scale)

        acc *= (1 / total)[:, None]
        if part < 0:
            out_rows = out + (batch * q_heads + q_head) * DIM
            tl.store(out_rows[:, None] + d[None, :], acc.to(out.dtype.element_ty), mask=q_mask)
        else:
            at = part.to(tl.int64) * q_heads + q_head
            tl.store(partial + at[:, None] * DIM + d[None, :], acc, mask=q_mask)
            tl.store(partial_lse + at, peak + tl.log2(total), mask=member < GROUP)
        if new_k is not None:
            k_slot = k + offset(k_strides, new_page, new_slot, head)
            v_slot = v + offset(v_strides, new_page, new_slot, head)
            tl.store(k_slot + d, new_key, mask=appends & (d < DIM))
            tl.store(v_slot + d, new_value, mask=appends & (d < DIM))
        done = following < 0
        request, start, stop, length, part, following = upcoming
        request = tl.where(done, -1, request)


@triton.jit(do_not_specialize=["q_heads"])
def _merge(
    out,
    partial,
    partial_lse,
    splits,
    q_heads,
    DIM: tl.constexpr,
    BLOCK_P: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_D: tl.constexpr,
    OVERLAP: tl.constexpr,
    EARLY: tl.constexpr,
):
    split = splits + tl.program_id(0) * 3
    request, first_part, parts = tl.load(split), tl.load(split + 1), tl.load(split + 2)
    head = tl.program_id(1) * BLOCK_H + tl.arange(0, BLOCK_H)[None, :, None]
    d = tl.arange(0, BLOCK_D)[None, None, :]
    mask = (head < q_heads) & (d < DIM)
    if OVERLAP:
        if EARLY:
            gdc_launch_dependents()
        gdc_wait()

    peak = tl.full([1, BLOCK_H, 1], float("-inf"), tl.float32)
    total = tl.zeros([1, BLOCK_H, 1], tl.float32)
    acc = tl.zeros([1, BLOCK_H, BLOCK_D], tl.float32)
    for first in range(0, parts, BLOCK_P):
        part = first + tl.arange(0, BLOCK_P)[:, None, None]
        at = (first_part + part).to(tl.int64) * q_heads + tl.minimum(head, q_heads - 1)  # [P,H,1]
        values = tl.load(partial + at * DIM + d, mask=(part < parts) & mask, other=0.0)
        lse = tl.load(partial_lse + at, mask=part < parts, other=float("-inf"))
        new_peak = tl.maximum(peak, tl.max(lse, 0, keep_dims=True))
        weights, fade = tl.exp2(lse - new_peak), tl.exp2(peak - new_peak)
        acc = acc * fade + tl.sum(weights * values, 0, keep_dims=True)
        total = total * fade + tl.sum(weights, 0, keep_dims=True)
        peak = new_peak
    out_rows = out + (request.to(tl.int64) * q_heads + head) * DIM
    tl.store(out_rows + d, (acc / total).to(out.dtype.element_ty), mask=mask)
