"""Decode on Hopper, in Gluon: one program for each SM, of three warpgroups.

While memory is saturated a load takes microseconds, so nothing here waits on one in line. A
producer streams K and V through a ring in shared memory, with no pause between tasks. A consumer
does the arithmetic. A finisher appends new tokens and merges split requests.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, mma_v2
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from .. import group, merge
from ..cache import load_new, locate, offset
from ..group import PRODUCT_ROWS
from ..layer import Layer
from ..tasks import first_task, has_last_key, read_task
from . import smem_pipeline as smem
from .smem_pipeline import COPY_LAYOUT


def serves(layer: Layer) -> bool:
    cache = layer.cache
    is_plain = layer.variant.is_plain and cache.is_plain and layer.qv is None
    alike = cache.k.stride() == cache.v.stride()
    is_aligned = all(map(smem.addressable, (cache.k, cache.v)))
    return is_plain and cache.block_dim >= 64 and alike and is_aligned


@gluon.jit(do_not_specialize=["table_stride", "most_merged"])
def attend(
    tasks,
    operands,
    table_stride,
    new,
    results,
    most_merged,  # requests in more parts are left to combine.py
    scale,
    shape,
    STAGES: gl.constexpr,
    STEP: gl.constexpr,  # of a merge
):
    APPENDS: gl.constexpr = 0 if new is None else 1
    dtype: gl.constexpr = operands.q.dtype.element_ty
    stored = smem.barriers(2, arrivals=1)
    ring = smem.allocate(dtype, STAGES, shape.BLOCK_N, shape.BLOCK_D, CONSUMERS=1)
    gl.warp_specialize(
        [
            (_consume, (ring, stored, tasks, operands, new, results, scale, shape)),
            (_produce, (ring, tasks, operands, table_stride, shape, APPENDS)),
            (
                _finish,
                (stored, tasks, operands, table_stride, new, results, most_merged, shape, STEP),
            ),
        ],
        worker_num_warps=[4, 4],
        worker_num_regs=[72, 192],
    )


@gluon.jit
def _produce(ring, tasks, operands, table_stride, shape, APPENDS: gl.constexpr):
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
def _consume(ring, stored, tasks, operands, new, results, scale, shape):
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

    column, index = group.column(shape), first_task(tasks, gl.program_id(1))
    task = read_task(tasks, gl.program_id(1))
    gdc_wait()
    gdc_launch_dependents()
    # What a task starts from is fetched while the task before it runs.
    next_q = group.load(operands.q, operands.q_strides, task.first_token, column, q_row, q_d, DIM)
    if new is not None:
        next_k, next_v = load_new(new, task.first_token, column.head, q_d, d, DIM)
    n = gl.to_tensor(0)
    while index >= 0:
        upcoming = read_task(tasks, gl.maximum(task.following, 0))
        queries = gl.convert_layout(next_q, LEFT)
        row_max = gl.full([PRODUCT_ROWS], float("-inf"), gl.float32, gl.SliceLayout(1, PRODUCT))
        # The weights are summed across warps only once, at the end.
        partial_sums = gl.zeros([PRODUCT_ROWS, shape.BLOCK_N], gl.float32, PRODUCT)
        acc = gl.zeros([PRODUCT_ROWS, shape.BLOCK_D], gl.float32, PRODUCT)
        cached = task.stop
        if new is not None:
            if has_last_key(task):  # the new token opens the softmax: its slot is not read
                score = gl.sum(next_q.to(gl.float32) * next_k.to(gl.float32), 1)
                row_max = gl.convert_layout(score * scale, row_max.type.layout)
                partial_sums += 1 / shape.BLOCK_N
                acc += next_v.to(gl.float32)
                cached -= 1
            next_k, next_v = load_new(new, upcoming.first_token, column.head, q_d, d, DIM)
        next_q = group.load(
            operands.q, operands.q_strides, upcoming.first_token, column, q_row, q_d, DIM
        )

        for first in range(task.start, task.stop, shape.BLOCK_N):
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
        lse = row_max + gl.log2(row_sum)
        if task.parts == 1:
            group.store(results, task.first_token, column, row, d, acc, lse, DIM)
        else:
            merge.store_part(results, task, acc, lse, row, d, shape)
            smem.signal(_barrier_of(stored, task))
        index, task = task.following, upcoming


@gluon.jit
def _barrier_of(stored, task):
    """A program has at most two parts to store: one that begins a request, and one other."""
    return stored.index(gl.minimum(task.part - task.first_part, 1))


@gluon.jit
def _finish(
    stored, tasks, operands, table_stride, new, results, most_merged, shape, STEP: gl.constexpr
):
    LANES: gl.constexpr = min(4, shape.BLOCK_D // 32)  # of head_dim, for each thread
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, LANES], [1, 32], [4, 1], [1, 0])
    row = gl.arange(0, shape.BLOCK_M, gl.SliceLayout(1, LAYOUT))
    d = gl.arange(0, shape.BLOCK_D, gl.SliceLayout(0, LAYOUT))[None, :]
    column, index = group.column(shape), first_task(tasks, gl.program_id(1))
    while index >= 0:
        task = read_task(tasks, index)
        gdc_wait()
        if new is not None and has_last_key(task) & (column.rank == 0):
            _append(operands, table_stride, new, task, column.head, d, shape)
        if (task.parts > 1) & (task.parts <= most_merged):
            gl.load(merge.counter(results, task), volatile=True)  # brings it into L2 in time
            mbarrier.wait(_barrier_of(stored, task), 0)
            merge.arrive(results, task, column, row, d, shape.DIM, STEP)
        index = task.following


@gluon.jit
def _append(operands, table_stride, new, task, head, d, shape):
    key, value = load_new(new, task.first_token, head, d, d, shape.DIM)
    page, slot = locate(
        operands.table, table_stride, task.request, task.shift, True, shape.PAGE_SIZE
    )
    gl.store(operands.k + offset(operands.k_strides, page, slot, head) + d, key, d < shape.DIM)
    gl.store(operands.v + offset(operands.v_strides, page, slot, head) + d, value, d < shape.DIM)
