"""Decode on Hopper, in Gluon: one program for each SM, of three warpgroups.

While memory is saturated a load takes microseconds, so nothing here waits on one in line. A
producer streams K and V through a ring in shared memory, with no pause between segments. A consumer
does the arithmetic. A finisher appends new tokens and merges split requests.
"""

from typing import Any

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, mma_v2
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from .. import group, merge
from ..cache import Cache, load_new, locate, offset
from ..decode_schedule import read_segment
from ..group import PRODUCT_ROWS
from . import smem_pipeline as smem
from .smem_pipeline import COPY_LAYOUT

_RING_BYTES = 96 << 10  # enough in flight to saturate memory; more only lengthens its queues


def serves(cache: Cache) -> bool:
    alike = cache.k.stride() == cache.v.stride()
    return cache.block_dim >= 64 and alike and all(map(smem.addressable, (cache.k, cache.v)))


def tuning(cache: Cache, rows: int, longest: int) -> tuple[int, dict[str, Any]]:
    """The keys of a block, and this kernel's options."""
    largest = 16384 // cache.block_dim  # a block of K is 64 registers a thread
    block = min(largest, max(64, triton.next_power_of_2(longest)))
    slots = _RING_BYTES // (largest * cache.block_dim * cache.k.element_size())
    step = min(16, 16384 // (rows * max(128, cache.block_dim)))  # as registers allow
    return block, {"SLOTS": slots, "STEP": step, "num_warps": 4, "launch_pdl": True}


@gluon.jit(do_not_specialize=["table_stride"])
def attend(
    segments,
    operands,
    table_stride,
    new,
    results,
    scale,
    shape,
    SLOTS: gl.constexpr,
    STEP: gl.constexpr,
):
    APPENDS: gl.constexpr = 0 if new is None else 1
    dtype: gl.constexpr = operands.q.dtype.element_ty
    column = group.column(shape)
    stored = smem.barriers(2, arrivals=1)
    ring = smem.allocate(dtype, SLOTS, shape.BLOCK_N, shape.BLOCK_D, CONSUMERS=1)
    gl.warp_specialize(
        [
            (_consume, (ring, stored, segments, column, operands, new, results, scale, shape)),
            (_produce, (ring, segments, column.head, operands, table_stride, shape, APPENDS)),
            (
                _finish,
                (stored, segments, column, operands, table_stride, new, results, shape, STEP),
            ),
        ],
        worker_num_warps=[4, 4],
        worker_num_regs=[72, 192],
    )


@gluon.jit
def _produce(ring, segments, head, operands, table_stride, shape, APPENDS: gl.constexpr):
    lane = gl.arange(0, shape.BLOCK_N, gl.SliceLayout(1, COPY_LAYOUT))
    index = gl.program_id(1)
    segment = read_segment(segments, index)
    upcoming = read_segment(segments, gl.maximum(segment.following, 0))
    key, table = segment.start + lane, operands.table
    live = key < segment.stop
    page, slot = locate(table, table_stride, segment.request, key, live, shape.PAGE_SIZE)
    rows = smem.row_starts(operands.k_strides, page, slot, head)
    gdc_wait()  # the kernel before may still be running: so far only the plan has been read
    n = gl.to_tensor(0)
    while index >= 0:
        cached = gl.minimum(segment.stop, segment.length - APPENDS)
        for first in range(segment.start, segment.stop, shape.BLOCK_N):
            # Ask for the next block's pages first, or they would queue behind this block's rows.
            ends = first + shape.BLOCK_N >= segment.stop
            owner = gl.where(ends, upcoming.request, segment.request)
            ahead = gl.where(ends, upcoming.start, first + shape.BLOCK_N) + lane
            wanted = ahead < gl.where(ends, upcoming.stop, segment.stop)
            pages, slots = locate(table, table_stride, owner, ahead, wanted, shape.PAGE_SIZE)
            present = (lane < cached - first)[:, None]
            smem.fill_rows(ring, n, operands.k, rows, present, shape.DIM)
            smem.fill_rows(ring, n + 1, operands.v, rows, present, shape.DIM)
            rows = smem.row_starts(operands.k_strides, pages, slots, head)
            n += 2
        index, segment = segment.following, upcoming
        upcoming = read_segment(segments, gl.maximum(segment.following, 0))
    smem.drain()


@gluon.jit
def _consume(ring, stored, segments, column, operands, new, results, scale, shape):
    DIM: gl.constexpr = shape.DIM
    # The warps share out the keys in Q.K, and head_dim in P.V.
    PRODUCT: gl.constexpr = gl.NVMMADistributedLayout([2, 0], [1, 4], instr_shape=[16, 8])
    LEFT: gl.constexpr = gl.DotOperandLayout(0, PRODUCT, k_width=2)
    RIGHT: gl.constexpr = gl.DotOperandLayout(1, PRODUCT, k_width=2)
    row = gl.arange(0, PRODUCT_ROWS, gl.SliceLayout(1, PRODUCT))
    key = gl.arange(0, shape.BLOCK_N, gl.SliceLayout(0, PRODUCT))[None, :]
    d = gl.arange(0, shape.BLOCK_D, gl.SliceLayout(0, PRODUCT))[None, :]
    q_row = gl.arange(0, PRODUCT_ROWS, gl.SliceLayout(1, COPY_LAYOUT))[:, None]
    q_d = gl.arange(0, shape.BLOCK_D, gl.SliceLayout(0, COPY_LAYOUT))[None, :]

    index = gl.program_id(1)
    segment = read_segment(segments, index)
    gdc_wait()
    gdc_launch_dependents()
    # What a segment starts from is fetched while the segment before it runs.
    next_q = group.load(operands.q, operands.q_strides, segment.request, column, q_row, q_d, DIM)
    if new is not None:
        next_k, next_v = load_new(new, segment.request, column.head, q_d, d, DIM)
    n = gl.to_tensor(0)
    while index >= 0:
        upcoming = read_segment(segments, gl.maximum(segment.following, 0))
        queries = gl.convert_layout(next_q, LEFT)
        row_max = gl.full([PRODUCT_ROWS], float("-inf"), gl.float32, gl.SliceLayout(1, PRODUCT))
        # The weights are summed across warps only once, at the end.
        partial_sums = gl.zeros([PRODUCT_ROWS, shape.BLOCK_N], gl.float32, PRODUCT)
        acc = gl.zeros([PRODUCT_ROWS, shape.BLOCK_D], gl.float32, PRODUCT)
        cached = segment.stop
        if new is not None:
            if cached == segment.length:  # the new token opens the softmax: its slot is not read
                score = gl.sum(next_q.to(gl.float32) * next_k.to(gl.float32), 1)
                row_max = gl.convert_layout(score * scale, row_max.type.layout)
                partial_sums += 1 / shape.BLOCK_N
                acc += next_v.to(gl.float32)
                cached -= 1
            next_k, next_v = load_new(new, upcoming.request, column.head, q_d, d, DIM)
        next_q = group.load(
            operands.q, operands.q_strides, upcoming.request, column, q_row, q_d, DIM
        )

        for first in range(segment.start, segment.stop, shape.BLOCK_N):
            keys = smem.take(ring, n).permute((1, 0)).load(RIGHT)
            smem.release(ring, n)
            scores = mma_v2(queries, keys, gl.zeros_like(partial_sums))
            scores = gl.where(key < cached - first, scores * scale, float("-inf"))
            new_max = gl.maximum(row_max, gl.max(scores, 1))
            weights = gl.exp2(scores - new_max[:, None])
            rescale = gl.exp2(row_max - new_max)[:, None]
            row_max, partial_sums = new_max, partial_sums * rescale + weights
            p = gl.convert_layout(weights.to(queries.dtype), LEFT)
            values = smem.take(ring, n + 1).load(RIGHT)
            smem.release(ring, n + 1)
            acc = mma_v2(p, values, acc * rescale)
            n += 2

        row_sum = gl.sum(partial_sums, 1)
        acc *= (1 / row_sum)[:, None]
        if segment.parts == 1:
            group.store(results.out, segment.request, column, row[:, None], d, acc, DIM)
        else:
            lse = row_max + gl.log2(row_sum)
            merge.store_part(results, segment, acc, lse, row, d, shape)
            smem.signal(_barrier_of(stored, segment))
        index, segment = segment.following, upcoming


@gluon.jit
def _barrier_of(stored, segment):
    """A program has at most two parts to store: one that begins a request, and one other."""
    return stored.index(gl.minimum(segment.start, 1))


@gluon.jit
def _finish(
    stored, segments, column, operands, table_stride, new, results, shape, STEP: gl.constexpr
):
    LANES: gl.constexpr = min(4, shape.BLOCK_D // 32)  # of head_dim, for each thread
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, LANES], [1, 32], [4, 1], [1, 0])
    row = gl.arange(0, shape.BLOCK_M, gl.SliceLayout(1, LAYOUT))
    d = gl.arange(0, shape.BLOCK_D, gl.SliceLayout(0, LAYOUT))[None, :]
    index = gl.program_id(1)
    while index >= 0:
        segment = read_segment(segments, index)
        gdc_wait()
        if new is not None and (segment.stop == segment.length) & (column.rank == 0):
            _append(operands, table_stride, new, segment, column.head, d, shape)
        if results.arrivals is not None and segment.parts > 1:
            gl.load(merge.counter(results, segment), volatile=True)  # brings it into L2 in time
            mbarrier.wait(_barrier_of(stored, segment), 0)
            merge.arrive(results, segment, column, row, d, shape.DIM, STEP)
        index = segment.following


@gluon.jit
def _append(operands, table_stride, new, segment, head, d, shape):
    key, value = load_new(new, segment.request, head, d, d, shape.DIM)
    last = segment.length - 1
    page, slot = locate(operands.table, table_stride, segment.request, last, True, shape.PAGE_SIZE)
    gl.store(operands.k + offset(operands.k_strides, page, slot, head) + d, key, d < shape.DIM)
    gl.store(operands.v + offset(operands.v_strides, page, slot, head) + d, value, d < shape.DIM)
