"""Decode on Hopper, in Gluon: one program for each SM, of three warpgroups.

While memory is saturated a load takes microseconds, so nothing here waits on one in line. A
producer streams K and V through a ring in shared memory, with no pause between segments. A consumer
does the arithmetic. A finisher appends new tokens and merges split requests.
"""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, mma_v2
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from . import group, merge
from . import smem_pipeline as smem
from .cache import Cache, load_new, locate, offset
from .decode_schedule import read_segment
from .group import BLOCK_M
from .smem_pipeline import COPY_LAYOUT

_RING_BYTES = 96 << 10  # enough in flight to saturate memory; more only lengthens its queues


def serves(cache: Cache) -> bool:
    alike = cache.k.stride() == cache.v.stride()
    return cache.block_dim >= 64 and alike and all(map(smem.addressable, (cache.k, cache.v)))


def arguments(cache: Cache) -> dict[str, Any]:
    """What this kernel takes beyond the arguments of the portable one."""
    block = min(128, 16384 // cache.block_dim)  # a block of K is 64 registers a thread
    slots = _RING_BYTES // (block * cache.block_dim * cache.k.element_size())
    return {"BLOCK_N": block, "SLOTS": slots, "num_warps": 4, "launch_pdl": True}


@gluon.jit
def _produce(
    buffers,
    segments,
    head,
    k,
    v,
    table,
    strides,
    table_stride,
    APPENDS: gl.constexpr,
    PAGE_SIZE: gl.constexpr,
    DIM: gl.constexpr,
):
    BLOCK_N: gl.constexpr = buffers[0].shape[1]
    lane = gl.arange(0, BLOCK_N, gl.SliceLayout(1, COPY_LAYOUT))
    request, start, stop, length, _, _, _, following = read_segment(segments, gl.program_id(1))
    upcoming = read_segment(segments, gl.maximum(following, 0))
    page, slot = locate(table, table_stride, request, start + lane, start + lane < stop, PAGE_SIZE)
    rows = smem.row_starts(strides, page, slot, head)
    gdc_wait()  # the kernel before may still be running: so far only the plan has been read
    n = gl.to_tensor(0)
    while request >= 0:
        cached = gl.minimum(stop, length - APPENDS)
        for first in range(start, stop, BLOCK_N):
            # Ask for the next block's pages first, or they would queue behind this block's rows.
            ends = first + BLOCK_N >= stop
            owner = gl.where(ends, upcoming[0], request)
            ahead = gl.where(ends, upcoming[1], first + BLOCK_N) + lane
            wanted = ahead < gl.where(ends, upcoming[2], stop)
            pages, slots = locate(table, table_stride, owner, ahead, wanted, PAGE_SIZE)
            live = (lane < cached - first)[:, None]
            smem.fill_rows(buffers, n, k, rows, live, DIM)
            smem.fill_rows(buffers, n + 1, v, rows, live, DIM)
            rows = smem.row_starts(strides, pages, slots, head)
            n += 2
        request = gl.where(following < 0, -1, upcoming[0])
        _, start, stop, length, _, _, _, following = upcoming
        upcoming = read_segment(segments, gl.maximum(following, 0))
    smem.drain()


@gluon.jit
def _consume(
    buffers,
    stored,
    segments,
    column,
    q,
    new,
    out,
    space,
    q_strides,
    new_strides,
    scale,
    ROWS: gl.constexpr,
    DIM: gl.constexpr,
):
    BLOCK_N: gl.constexpr = buffers[0].shape[1]
    BLOCK_D: gl.constexpr = buffers[0].shape[2]
    # The warps share out the keys in Q.K, and head_dim in P.V.
    PRODUCT: gl.constexpr = gl.NVMMADistributedLayout([2, 0], [1, 4], instr_shape=[16, 8])
    LEFT: gl.constexpr = gl.DotOperandLayout(0, PRODUCT, k_width=2)
    RIGHT: gl.constexpr = gl.DotOperandLayout(1, PRODUCT, k_width=2)
    row = gl.arange(0, BLOCK_M, gl.SliceLayout(1, PRODUCT))
    key = gl.arange(0, BLOCK_N, gl.SliceLayout(0, PRODUCT))[None, :]
    d = gl.arange(0, BLOCK_D, gl.SliceLayout(0, PRODUCT))[None, :]
    q_row = gl.arange(0, BLOCK_M, gl.SliceLayout(1, COPY_LAYOUT))[:, None]
    q_d = gl.arange(0, BLOCK_D, gl.SliceLayout(0, COPY_LAYOUT))[None, :]

    request, start, stop, length, parts, _, part, following = read_segment(
        segments, gl.program_id(1)
    )
    gdc_wait()
    gdc_launch_dependents()
    # What a segment starts from is fetched while the segment before it runs.
    next_q = group.load(q, q_strides, request, column, q_row, q_d, DIM)
    if new is not None:
        next_k, next_v = load_new(new, new_strides, request, column[0], q_d, d, DIM)
    n = gl.to_tensor(0)
    while request >= 0:
        upcoming = read_segment(segments, gl.maximum(following, 0))
        queries = gl.convert_layout(next_q, LEFT)
        row_max = gl.full([BLOCK_M], float("-inf"), gl.float32, gl.SliceLayout(1, PRODUCT))
        partial_sums = gl.zeros(
            [BLOCK_M, BLOCK_N], gl.float32, PRODUCT
        )  # summed across warps only once
        acc = gl.zeros([BLOCK_M, BLOCK_D], gl.float32, PRODUCT)
        cached = stop
        if new is not None:
            if stop == length:  # the new token opens the softmax, so nothing reads its slot
                score = gl.sum(next_q.to(gl.float32) * next_k.to(gl.float32), 1)
                row_max = gl.convert_layout(score * scale, row_max.type.layout)
                partial_sums += 1 / BLOCK_N
                acc += next_v.to(gl.float32)
                cached = stop - 1
            next_k, next_v = load_new(new, new_strides, upcoming[0], column[0], q_d, d, DIM)
        next_q = group.load(q, q_strides, upcoming[0], column, q_row, q_d, DIM)

        for first in range(start, stop, BLOCK_N):
            keys = smem.take(buffers, n).permute((1, 0)).load(RIGHT)
            smem.release(buffers, n)
            scores = mma_v2(queries, keys, gl.zeros_like(partial_sums))
            scores = gl.where(key < cached - first, scores * scale, float("-inf"))
            new_max = gl.maximum(row_max, gl.max(scores, 1))
            weights = gl.exp2(scores - new_max[:, None])
            rescale = gl.exp2(row_max - new_max)[:, None]
            row_max, partial_sums = new_max, partial_sums * rescale + weights
            p = gl.convert_layout(weights.to(queries.dtype), LEFT)
            values = smem.take(buffers, n + 1).load(RIGHT)
            smem.release(buffers, n + 1)
            acc = mma_v2(p, values, acc * rescale)
            n += 2

        row_sum = gl.sum(partial_sums, 1)
        acc *= (1 / row_sum)[:, None]
        if parts == 1:
            group.store(out, request, column, row[:, None], d, acc, DIM)
        else:
            merge.store_part(space, part, acc, row_max + gl.log2(row_sum), row, d, ROWS)
            smem.signal(_barrier_of(stored, start))
        request = gl.where(following < 0, -1, upcoming[0])
        _, start, stop, length, parts, _, part, following = upcoming


@gluon.jit
def _barrier_of(stored, start):
    """A program has at most two parts to store: one that begins a request, and one other."""
    return stored.index(gl.minimum(start, 1))


@gluon.jit
def _finish(
    stored,
    segments,
    column,
    out,
    space,
    k,
    v,
    table,
    new,
    k_strides,
    v_strides,
    new_strides,
    table_stride,
    ROWS: gl.constexpr,
    PAGE_SIZE: gl.constexpr,
    DIM: gl.constexpr,
    BLOCK_D: gl.constexpr,
):
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, min(4, BLOCK_D // 32)], [1, 32], [4, 1], [1, 0])
    STEP: gl.constexpr = min(16, 16384 // (ROWS * max(128, BLOCK_D)))  # as registers allow
    row = gl.arange(0, ROWS, gl.SliceLayout(1, LAYOUT))
    d = gl.arange(0, BLOCK_D, gl.SliceLayout(0, LAYOUT))[None, :]
    head, rank = column[0], column[1]
    index = gl.program_id(1)
    while index >= 0:
        request, start, stop, length, parts, first_part, _, index = read_segment(segments, index)
        gdc_wait()
        if new is not None and (stop == length) & (rank == 0):
            key, value = load_new(new, new_strides, request, head, d, d, DIM)
            page, slot = locate(table, table_stride, request, length - 1, True, PAGE_SIZE)
            gl.store(k + offset(k_strides, page, slot, head) + d, key, mask=d < DIM)
            gl.store(v + offset(v_strides, page, slot, head) + d, value, mask=d < DIM)
        if parts > 1:
            gl.load(merge.counter(space, first_part), volatile=True)  # brings it into L2 in time
            mbarrier.wait(_barrier_of(stored, start), 0)
            merge.arrive(space, first_part, parts, out, request, column, row, d, DIM, STEP)


@gluon.jit(do_not_specialize=["table_stride"])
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
    GROUP: gl.constexpr,
    ROWS: gl.constexpr,
    PAGE_SIZE: gl.constexpr,
    DIM: gl.constexpr,
    BLOCK_N: gl.constexpr,
    BLOCK_D: gl.constexpr,
    SLOTS: gl.constexpr,
):
    column = group.column(GROUP, ROWS)
    stored = smem.barriers(2, arrivals=1)
    buffers = smem.allocate(q.dtype.element_ty, SLOTS, BLOCK_N, BLOCK_D, CONSUMERS=1)
    gl.warp_specialize(
        [
            (_consume, (buffers, stored, segments, column, q, new, out, space, q_strides,
                        new_strides, scale, ROWS, DIM)),
            (_produce, (buffers, segments, column[0], k, v, table, k_strides, table_stride,
                        0 if new is None else 1, PAGE_SIZE, DIM)),
            (_finish, (stored, segments, column, out, space, k, v, table, new, k_strides,
                       v_strides, new_strides, table_stride, ROWS, PAGE_SIZE, DIM, BLOCK_D)),
        ],
        worker_num_warps=[4, 4],
        worker_num_regs=[72, 192],
    )  # fmt: skip
