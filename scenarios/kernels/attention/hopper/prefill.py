"""Attention on tiles for Hopper, in Gluon: one program for each SM, of three warpgroups.

A producer streams Q, and K and V in turn, through shared memory, for one task after another. Two
consumers own 64 rows each. In every step a consumer starts this block's Q.K and the previous
block's P.V, and takes the softmax while the matrix units work. The steps run on across tasks, so
the units do not drain between them. Keys are taken last block first, which puts the causal mask in
a task's first step.
"""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ..cache import Cache, locate
from ..layer import Layer
from ..tasks import FIELDS, first_task, read_task
from ..tile_queue import QUEUED, pop
from ..tiles import close_softmax, has_row, query_of, store_result
from . import smem_pipeline as smem
from . import wgmma
from .smem_pipeline import COPY_LAYOUT
from .wgmma import ROWS, await_turn, pack, pass_turn, scale_rows, start_scores, start_sums

BLOCK_M = gl.constexpr(2 * ROWS.value)
_LAG = gl.constexpr(8.0)  # in base 2: a weight is at most 256, which fp16 holds


def serves(layer: Layer) -> bool:
    cache = layer.cache
    if cache.page_table is not None and cache.k.stride() != cache.v.stride():
        return False  # the producer has registers for one set of offsets
    is_aligned = all(map(smem.addressable, (layer.q, cache.k, cache.v)))
    is_plain = cache.is_plain and layer.variant._replace(sinks=None).is_plain and layer.qv is None
    return is_plain and cache.block_dim >= 64 and is_aligned


def tensor_maps(cache: Cache, block_n: int) -> dict[str, Any]:
    """TMA can fetch the blocks of dense tensors."""
    if cache.page_table is not None:
        return {"k_map": None, "v_map": None}
    box = [1, block_n, 1, cache.block_dim]
    layout = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16, rank=4)
    k_map, v_map = (TensorDescriptor.from_tensor(x, box, layout) for x in (cache.k, cache.v))
    return {"k_map": k_map, "v_map": v_map}


@gluon.jit(do_not_specialize=["table_stride"])
def attend(
    tasks, queue, operands, table_stride, k_map, v_map, results, scale, shape, STAGES: gl.constexpr
):
    dtype: gl.constexpr = operands.q.dtype.element_ty
    for field in gl.static_range(0, FIELDS, 6):  # brings the first task into L2 in time
        gl.load(tasks + gl.program_id(0) * FIELDS + field, volatile=True)
    q_pipe = smem.allocate(dtype, 2, ROWS, shape.BLOCK_D, CONSUMERS=1)  # a slot for each consumer
    kv_pipe = smem.allocate(dtype, STAGES, shape.BLOCK_N, shape.BLOCK_D, CONSUMERS=2)
    pipes = q_pipe, kv_pipe, smem.allocate_mailbox()
    gdc_wait()  # the kernel before may still be running, and may be the schedule's
    gl.warp_specialize(
        [
            (_consume, (pipes, tasks, results, scale, shape, 0)),
            (_consume, (pipes, tasks, results, scale, shape, 1)),
            (_produce, (pipes, tasks, queue, operands, table_stride, k_map, v_map, shape)),
        ],
        worker_num_warps=[4, 4],
        worker_num_regs=[232, 40],
    )


@gluon.jit
def _produce(pipes, tasks, queue, operands, table_stride, k_map, v_map, shape):
    q_pipe, kv_pipe, mailbox = pipes
    gdc_wait()
    lane = gl.arange(0, shape.BLOCK_N, gl.SliceLayout(1, COPY_LAYOUT))
    smem.fill_nothing(kv_pipe, 0)  # tile 0 stays blank: see `_consume`
    m, n = gl.to_tensor(0), gl.to_tensor(1)  # the tiles of Q, and of K and V, so far
    index = first_task(tasks, gl.program_id(0))
    while index >= 0:
        task = read_task(tasks, index)
        for half in gl.static_range(2):
            row = half * ROWS + gl.arange(0, ROWS, gl.SliceLayout(1, COPY_LAYOUT))
            token, q_head = query_of(task, row, shape)
            q_starts = smem.row_starts(operands.q_strides, task.request, token, q_head)
            live = has_row(task, row)[:, None]
            smem.fill_rows(q_pipe, m + half, operands.q, q_starts, live, shape.DIM)
        span = gl.cdiv(task.stop - task.start, shape.BLOCK_N) * shape.BLOCK_N
        first = task.start + span - task.rotation * shape.BLOCK_N
        for _ in range(0, span, shape.BLOCK_N):
            first = gl.where(first == task.start, first + span, first) - shape.BLOCK_N
            if k_map is not None:
                smem.fill_box(kv_pipe, n, k_map, [task.request, first, task.head, 0])
                smem.fill_box(kv_pipe, n + 1, v_map, [task.request, first, task.head, 0])
            else:
                key = gl.minimum(first + lane, task.stop - 1)  # the repeats are masked
                page, slot = locate(
                    operands.table, table_stride, task.request, key, True, shape.PAGE_SIZE
                )
                starts = smem.row_starts(operands.k_strides, page, slot, task.head)
                smem.fill_rows(kv_pipe, n, operands.k, starts, True, shape.DIM)
                smem.fill_rows(kv_pipe, n + 1, operands.v, starts, True, shape.DIM)
            n += 2
        index = task.following
        if index == QUEUED:
            index = pop(queue)
            # The slot is free: the consumers had begun the task before this one when they left Q.
            smem.send(mailbox, m // 2, index)
        m += 2
    gdc_launch_dependents()
    smem.drain()


@gluon.jit
def _consume(pipes, tasks, results, scale, shape, HALF: gl.constexpr):
    q_pipe, kv_pipe, mailbox = pipes
    SCORES: gl.constexpr = wgmma.product_layout(shape.BLOCK_N)
    Q_IN_REGISTERS: gl.constexpr = shape.BLOCK_D <= 128  # a wider accumulator leaves no room
    dtype: gl.constexpr = results.out.dtype.element_ty
    if HALF == 1:
        pass_turn(HALF)
    # A task's first step finishes the task before. The very first finishes a blank one, unstored.
    packed = pack(gl.zeros([ROWS, shape.BLOCK_N], gl.float32, SCORES), dtype)
    acc = gl.zeros([ROWS, shape.BLOCK_D], gl.float32, wgmma.product_layout(shape.BLOCK_D))
    begun = gl.to_tensor(False)  # whether `acc` holds sums of this task
    row_max = gl.zeros([ROWS], gl.float32, gl.SliceLayout(1, SCORES))
    row_sum = gl.zeros_like(row_max)
    m = gl.to_tensor(HALF)  # this task's tile of Q
    n = gl.to_tensor(0)  # the tile of V that the `packed` weights are waiting for
    previous, index = gl.program_id(0), first_task(tasks, gl.program_id(0))
    while index >= 0:
        queries = smem.take(q_pipe, m)
        if Q_IN_REGISTERS:
            queries = queries.load(wgmma.operand_layout(shape.BLOCK_N))
            smem.release(q_pipe, m)
        finished, task = read_task(tasks, previous), read_task(tasks, index)
        values = smem.take(kv_pipe, n)
        await_turn(HALF)
        sums = start_sums(packed, values, acc, begun)
        products = start_scores(queries, smem.take(kv_pipe, n + 1))
        pass_turn(HALF)
        acc = hopper.warpgroup_mma_wait(1, deps=[sums])
        smem.release(kv_pipe, n)
        _store(results, finished, n > 0, acc, row_max, row_sum, shape, HALF)

        first, last = task.start // shape.BLOCK_N, (task.stop - 1) // shape.BLOCK_N
        scores = _mask(_finish(products, kv_pipe, n + 1), task, last, shape, HALF)
        row_max = gl.full_like(row_max, -1e30)  # finite: a row may see none of this block
        weights, row_max, row_sum, rescale = _softmax(
            scores, row_max, gl.zeros_like(row_sum), scale
        )
        packed, begun = pack(weights, dtype), gl.to_tensor(False)
        n += 2

        # Every row sees all of the blocks before `edge`.
        edge = (task.first_row // shape.GROUP + task.shift + 1) // shape.BLOCK_N
        edge = gl.maximum(gl.minimum(edge, last), first)
        for clear in gl.static_range(2):
            for block in range((edge if clear else last) - 1, (first if clear else edge) - 1, -1):
                keys = smem.take(kv_pipe, n + 1)
                await_turn(HALF)
                products = start_scores(queries, keys)
                sums = start_sums(packed, smem.take(kv_pipe, n), acc, begun)
                pass_turn(HALF)
                scores = hopper.warpgroup_mma_wait(1, deps=[products])
                smem.release(kv_pipe, n + 1)
                if not clear:
                    scores = _mask(scores, task, block, shape, HALF)
                weights, row_max, row_sum, rescale = _softmax(scores, row_max, row_sum, scale)
                acc = wgmma.rescale_rows(_finish(sums, kv_pipe, n), rescale)
                packed, begun = pack(weights, dtype), gl.to_tensor(True)
                n += 2
        if not Q_IN_REGISTERS:
            smem.release(q_pipe, m)
        previous, index = index, task.following
        if index == QUEUED:
            index = smem.receive(mailbox, m // 2)
        m += 2

    if HALF == 0:
        await_turn(HALF)  # takes up the other's last pass
    acc = _finish(start_sums(packed, smem.take(kv_pipe, n), acc, begun), kv_pipe, n)
    _store(results, read_task(tasks, previous), n > 0, acc, row_max, row_sum, shape, HALF)


@gluon.jit
def _finish(product, kv_pipe, n):
    """Wait for the last product in flight, and release tile n, which it reads."""
    # This returns at once, but its branch keeps ptxas from hoisting the wait above earlier work.
    smem.take(kv_pipe, n)
    result = hopper.warpgroup_mma_wait(0, deps=[product])
    smem.release(kv_pipe, n)
    return result


@gluon.jit
def _mask(scores, task, block, shape, HALF: gl.constexpr):
    row = task.first_row + HALF * ROWS + gl.arange(0, ROWS, gl.SliceLayout(1, scores.type.layout))
    last_key = gl.minimum(row // shape.GROUP + task.shift, task.stop - 1) - block * shape.BLOCK_N
    key = gl.arange(0, shape.BLOCK_N, gl.SliceLayout(0, scores.type.layout))[None, :]
    # Only bits 1 and 2 of `key` differ between threads. Without them it is a constant.
    return gl.where((key & ~6) <= last_key[:, None] - (key & 6), scores, float("-inf"))


@gluon.jit
def _softmax(scores, row_max, row_sum, scale):
    """Returns the weights, the new row_max and row_sum, and the factor that rescales older sums.

    row_max may lag behind the true maximum, as in FlashAttention 4. So the factor is mostly 1.
    """
    block_max = gl.max(scores, 1) * scale
    new_max = gl.where(block_max > row_max + _LAG, block_max, row_max)
    weights = gl.exp2(scores * scale - new_max[:, None])
    rescale = gl.exp2(row_max - new_max)
    return weights, new_max, row_sum * rescale + gl.sum(weights, 1), rescale


@gluon.jit
def _store(results, task, wanted, acc, row_max, row_sum, shape, HALF: gl.constexpr):
    is_whole = task.parts == 1
    row = HALF * ROWS + gl.arange(0, ROWS, row_max.type.layout)
    live = wanted & has_row(task, row)
    factor = close_softmax(results, task, is_whole, row, live, row_max, row_sum, shape)
    values = scale_rows(acc, factor).to(results.out.dtype.element_ty)
    values = gl.convert_layout(values, COPY_LAYOUT)
    row = HALF * ROWS + gl.arange(0, ROWS, gl.SliceLayout(1, COPY_LAYOUT))
    d = gl.arange(0, shape.BLOCK_D, gl.SliceLayout(0, COPY_LAYOUT))[None, :]
    store_result(results, task, is_whole, row, wanted & has_row(task, row), d, values, shape)
