"""Decode on Hopper, in Gluon: one or two programs for each SM, of three warpgroups.

While memory is saturated a load takes microseconds, so nothing here waits on one in line. A
producer streams K and V through a ring in shared memory, with no pause between tasks. A consumer
does the arithmetic. A finisher appends new tokens and merges split requests.

The schedule alone knows of a window or a chunk: a task starts at the first key that is seen.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, mma_v2
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from .. import group, merge
from ..cache import as_stored, load_new, locate, offset
from ..group import PRODUCT_ROWS
from ..layer import Layer
from ..tasks import first_task, has_last_key, read_task
from ..variant import absorb_sinks, capped, load_sinks
from . import fp8
from . import smem_pipeline as smem
from .smem_pipeline import COPY_LAYOUT

# One row over all threads, so that each has few values of a new token to round to fp8.
_SPREAD = gl.constexpr(gl.BlockedLayout([1, 1], [1, 32], [1, 4], order=[1, 0]))
PAIRED_REGISTERS = 80  # of a thread, before the warpgroups share them out


class _Inputs(NamedTuple):
    tasks: Any
    operands: Any
    table_stride: Any
    new: Any
    kv_scales: Any


def serves(layer: Layer) -> bool:
    cache = layer.cache
    is_wide = cache.block_dim * cache.k.element_size() >= 128  # bytes, as COPY_LAYOUT needs
    fits = is_wide and cache.dim == cache.v_dim and cache.has_equal_strides and layer.qv is None
    return fits and all(map(smem.addressable, (cache.k, cache.v)))


@gluon.jit(do_not_specialize=["table_stride", "most_merged"])
def attend(
    tasks,
    operands,
    table_stride,
    new,
    results,
    most_merged,  # requests in more parts are left to combine.py
    scale,
    kv_scales,  # None unless the cache is fp8
    variant,
    shape,
    STAGES: gl.constexpr,
    STEP: gl.constexpr,  # of a merge
    PAIRED: gl.constexpr,  # whether two programs share an SM, and its registers
):
    dtype: gl.constexpr = operands.q.dtype.element_ty if kv_scales is None else gl.int16
    WIDTH: gl.constexpr = shape.BLOCK_D if kv_scales is None else shape.BLOCK_D // 2
    stored = smem.barriers(2, arrivals=1)
    ring = smem.allocate(dtype, STAGES, shape.BLOCK_N, WIDTH, CONSUMERS=1)
    inputs = _Inputs(tasks, operands, table_stride, new, kv_scales)
    gl.warp_specialize(
        [
            (_consume, (ring, stored, inputs, results, scale, variant, shape)),
            (_produce, (ring, inputs, shape)),
            (_finish, (stored, inputs, results, most_merged, shape, STEP)),
        ],
        worker_num_warps=[4, 4],
        worker_num_regs=[48, 40] if PAIRED else [72, 192],
    )


@gluon.jit
def _produce(ring, inputs, shape):
    tasks, operands, table_stride = inputs.tasks, inputs.operands, inputs.table_stride
    APPENDS: gl.constexpr = 0 if inputs.new is None else 1
    lane = gl.arange(0, shape.BLOCK_N, gl.SliceLayout(1, COPY_LAYOUT))
    head, index = group.column(shape).head, first_task(tasks, gl.program_id(1))
    task = read_task(tasks, gl.program_id(1))
    upcoming = read_task(tasks, gl.maximum(task.following, 0))
    key, table = task.start + lane, operands.table
    live = key < task.stop
    page, slot = locate(table, table_stride, task.request, key, live, shape.PAGE_SIZE)
    rows = smem.row_starts(operands.k_strides, page, slot, head)
    gdc_wait()  # the kernel before may still be running: so far only tables have been read
    n = gl.to_tensor(0)
    while index >= 0:
        cached = gl.minimum(task.stop, task.shift + 1 - APPENDS)
        for first in range(task.start, task.stop, shape.BLOCK_N):
            # Ask for the next block's pages first, or they would queue behind this block's rows.
            ends = first + shape.BLOCK_N >= task.stop
            owner = gl.where(ends, upcoming.request, task.request)
            ahead = gl.where(ends, upcoming.start, first + shape.BLOCK_N) + lane
            wanted = ahead < gl.where(ends, upcoming.stop, task.stop)
            pages, slots = locate(table, table_stride, owner, ahead, wanted, shape.PAGE_SIZE)
            present = (lane < cached - first)[:, None]
            smem.fill_rows(ring, n, operands.k, rows, present, shape.DIM)
            smem.fill_rows(ring, n + 1, operands.v, rows, present, shape.DIM)
            rows = smem.row_starts(operands.k_strides, pages, slots, head)
            n += 2
        index, task = task.following, upcoming
        upcoming = read_task(tasks, gl.maximum(task.following, 0))
    smem.drain()


@gluon.jit
def _consume(ring, stored, inputs, results, scale, variant, shape):
    tasks, operands, new = inputs.tasks, inputs.operands, inputs.new
    FP8: gl.constexpr = inputs.kv_scales is not None
    DIM: gl.constexpr = shape.DIM
    # The warps share out the keys in Q.K, and head_dim in P.V.
    PRODUCT: gl.constexpr = gl.NVMMADistributedLayout([2, 0], [1, 4], instr_shape=[16, 8])
    LEFT: gl.constexpr = gl.DotOperandLayout(0, PRODUCT, k_width=2)
    RIGHT: gl.constexpr = gl.DotOperandLayout(1, PRODUCT, k_width=2)
    BY_ROW: gl.constexpr = gl.SliceLayout(1, PRODUCT)
    row = gl.arange(0, PRODUCT_ROWS, BY_ROW)
    key = gl.arange(0, shape.BLOCK_N, gl.SliceLayout(0, PRODUCT))[None, :]
    d = gl.arange(0, shape.BLOCK_D, gl.SliceLayout(0, PRODUCT))[None, :]
    q_row = gl.arange(0, PRODUCT_ROWS, gl.SliceLayout(1, COPY_LAYOUT))[:, None]
    q_d = gl.arange(0, shape.BLOCK_D, gl.SliceLayout(0, COPY_LAYOUT))[None, :]
    k_d, v_d = q_d, d  # the lanes in which a new token is loaded
    if FP8:
        k_d = gl.arange(0, shape.BLOCK_D, gl.SliceLayout(0, _SPREAD))[None, :]
        d, v_d = fp8.value_column(d, shape.BLOCK_D), fp8.value_column(k_d, shape.BLOCK_D)

    column, index = group.column(shape), first_task(tasks, gl.program_id(1))
    task = read_task(tasks, gl.program_id(1))
    gdc_wait()
    gdc_launch_dependents()
    # What a task starts from is fetched while the task before it runs.
    next_q = group.load(operands.q, operands.q_strides, task.first_token, column, q_row, q_d, DIM)
    if new is not None:
        next_k, next_v = load_new(new, task.first_token, column.head, k_d, v_d, DIM)
    if variant.sinks is not None:
        sink = load_sinks(variant.sinks, column.first_q_head + row, row < column.q_heads)
    n = gl.to_tensor(0)
    while index >= 0:
        upcoming = read_task(tasks, gl.maximum(task.following, 0))
        queries, unit = fp8.match_queries(next_q, BY_ROW) if FP8 else (next_q, 1.0)
        queries = _left_operand(queries, LEFT, FP8)
        row_max = gl.full([PRODUCT_ROWS], float("-inf"), gl.float32, BY_ROW)
        # The weights are summed across warps only once, at the end.
        partial_sums = gl.zeros([PRODUCT_ROWS, shape.BLOCK_N], gl.float32, PRODUCT)
        acc = gl.zeros([PRODUCT_ROWS, shape.BLOCK_D], gl.float32, PRODUCT)
        cached = task.stop
        if new is not None:
            if has_last_key(task):  # the new token opens the softmax: its slot is not read
                new_k, new_v = _as_cached(inputs, next_k, next_v)
                new_k = gl.convert_layout(new_k.to(gl.float32), COPY_LAYOUT)
                score = capped(gl.sum(next_q.to(gl.float32) * new_k, 1), variant)
                row_max = gl.convert_layout(score * scale, BY_ROW)
                partial_sums += 1 / shape.BLOCK_N
                acc += gl.convert_layout(new_v.to(gl.float32), PRODUCT)
                cached -= 1
            next_k, next_v = load_new(new, upcoming.first_token, column.head, k_d, v_d, DIM)
        next_q = group.load(
            operands.q, operands.q_strides, upcoming.first_token, column, q_row, q_d, DIM
        )

        for first in range(task.start, task.stop, shape.BLOCK_N):
            keys = smem.take(ring, n).permute((1, 0)).load(RIGHT)
            smem.release(ring, n)
            keys = fp8.widen_keys(keys) if FP8 else keys
            scores = mma_v2(queries, keys, gl.zeros_like(partial_sums))
            if variant.softcap is None:
                scores *= unit * scale
            else:
                scores = capped(scores * unit, variant) * scale
            scores = gl.where(key < cached - first, scores, float("-inf"))
            new_max = gl.maximum(row_max, gl.max(scores, 1))
            weights = gl.exp2(scores - new_max[:, None])
            rescale = gl.exp2(row_max - new_max)[:, None]
            row_max, partial_sums = new_max, partial_sums * rescale + weights
            p = _left_operand(weights.to(queries.dtype), LEFT, FP8)
            values = smem.take(ring, n + 1).load(RIGHT)
            smem.release(ring, n + 1)
            acc = mma_v2(p, fp8.widen_values(values) if FP8 else values, acc * rescale)
            n += 2

        row_sum, factor = gl.sum(partial_sums, 1), 1.0
        if variant.sinks is not None:
            own_sink = gl.where(has_last_key(task), sink, float("-inf"))  # in one part only
            row_max, row_sum, factor = absorb_sinks(own_sink, row_max, row_sum)
        if FP8:
            factor *= inputs.kv_scales[1]
        acc *= (factor / row_sum)[:, None]
        lse = row_max + gl.log2(row_sum)
        if task.parts == 1:
            group.store(results, task.first_token, column, row, d, acc, lse, DIM)
        else:
            merge.store_part(results, task, acc, lse, row, d, shape)
            smem.signal(_barrier_of(stored, task))
        index, task = task.following, upcoming


@gluon.jit
def _left_operand(x, LAYOUT: gl.constexpr, FP8: gl.constexpr):
    """`convert_layout` leaves four registers to be moved before every product.

    That counts with an fp8 cache, which has twice the products for each byte.
    """
    if FP8:
        SHARED: gl.constexpr = gl.NVMMASharedLayout(128, element_bitwidth=16, rank=2)
        x = gl.allocate_shared_memory(x.dtype, x.shape, SHARED, x).load(LAYOUT)
    return gl.convert_layout(x, LAYOUT)


@gluon.jit
def _barrier_of(stored, task):
    """A program has at most two parts to store: one that begins a request, and one other."""
    return stored.index(gl.minimum(task.part - task.first_part, 1))


@gluon.jit
def _finish(stored, inputs, results, most_merged, shape, STEP: gl.constexpr):
    tasks = inputs.tasks
    LANES: gl.constexpr = min(4, shape.BLOCK_D // 32)  # of head_dim, for each thread
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, LANES], [1, 32], [4, 1], [1, 0])
    row = gl.arange(0, shape.BLOCK_M, gl.SliceLayout(1, LAYOUT))
    d = gl.arange(0, shape.BLOCK_D, gl.SliceLayout(0, LAYOUT))[None, :]
    column, index = group.column(shape), first_task(tasks, gl.program_id(1))
    while index >= 0:
        task = read_task(tasks, index)
        gdc_wait()
        if inputs.new is not None and has_last_key(task) & (column.rank == 0):
            _append(inputs, task, column.head, d, shape)
        if (task.parts > 1) & (task.parts <= most_merged):
            gl.load(merge.counter(results, task), volatile=True)  # brings it into L2 in time
            mbarrier.wait(_barrier_of(stored, task), 0)
            merge.arrive(results, task, column, row, d, shape.DIM, STEP)
        index = task.following


@gluon.jit
def _as_cached(inputs, key, value):
    if inputs.kv_scales is not None:
        key = as_stored(key, inputs.operands.k, inputs.kv_scales[0])
        value = as_stored(value, inputs.operands.v, inputs.kv_scales[1])
    return key, value


@gluon.jit
def _append(inputs, task, head, d, shape):
    operands, table_stride = inputs.operands, inputs.table_stride
    key, value = load_new(inputs.new, task.first_token, head, d, d, shape.DIM)
    key, value = _as_cached(inputs, key, value)
    page, slot = locate(
        operands.table, table_stride, task.request, task.shift, True, shape.PAGE_SIZE
    )
    gl.store(operands.k + offset(operands.k_strides, page, slot, head) + d, key, d < shape.DIM)
    gl.store(operands.v + offset(operands.v_strides, page, slot, head) + d, value, d < shape.DIM)
