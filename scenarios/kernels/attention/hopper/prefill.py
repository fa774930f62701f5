"""Attention on tiles for Hopper, in Gluon: one program for each SM, of three warpgroups.

A producer streams Q, and K and V in turn, through shared memory, for one task after another. Two
consumers own 64 rows each. In every step a consumer starts this block's Q.K and the previous
block's P.V, and takes the softmax while the matrix units work. The steps run on across tasks, so
the units do not drain between them. Keys are taken last block first, which puts the causal mask in
a task's first step.

K may be wider than V, as in MLA's prefill. The columns beyond are a tail, with its own product.
"""

from typing import Any, NamedTuple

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
from ..variant import capped, first_key_jit
from . import smem_pipeline as smem
from . import wgmma
from .smem_pipeline import COPY_LAYOUT
from .wgmma import ROWS, await_turn, pack, pass_turn, scale_rows, softmax, start_sums

BLOCK_M = gl.constexpr(2 * ROWS.value)
_TAIL = gl.constexpr(64)  # columns of Q and K beyond the width of V


class _Shared(NamedTuple):
    """Q has a slot for each consumer. The tails are None unless K is wider than V."""

    q_pipe: Any
    kv_pipe: Any  # K has the odd tiles
    q_tails: Any
    k_tails: Any
    mailbox: Any


def has_tail(cache: Cache) -> bool:
    return cache.block_v_dim == 128 < cache.dim <= 128 + _TAIL.value


def serves(layer: Layer) -> bool:
    cache = layer.cache
    fits = has_tail(cache) or cache.block_dim == cache.block_v_dim >= 64
    # The producer has registers for one set of offsets.
    alike = cache.page_table is None or cache.dim != cache.v_dim or cache.has_equal_strides
    is_aligned = all(map(smem.addressable, (layer.q, cache.k, cache.v)))
    return fits and alike and is_aligned and not cache.is_fp8 and layer.qv is None


def tensor_maps(cache: Cache, block_n: int) -> dict[str, TensorDescriptor | None]:
    """TMA can fetch the blocks of dense tensors."""
    maps = dict.fromkeys(("k_map", "tail_map", "v_map"))
    if cache.page_table is None:
        layout = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16, rank=4)
        boxes = {"k_map": (cache.k, cache.block_v_dim), "v_map": (cache.v, cache.block_v_dim)}
        boxes |= {"tail_map": (cache.k, _TAIL.value)} if has_tail(cache) else {}
        for name, (x, width) in boxes.items():
            maps[name] = TensorDescriptor.from_tensor(x, [1, block_n, 1, width], layout)
    return maps


@gluon.jit(do_not_specialize=["table_stride"])
def attend(
    tasks,
    queue,
    operands,
    table_stride,
    k_map,
    tail_map,
    v_map,
    results,
    scale,
    variant,
    shape,
    STAGES: gl.constexpr,
):
    dtype: gl.constexpr = operands.q.dtype.element_ty
    HAS_TAIL: gl.constexpr = shape.DIM > shape.BLOCK_DV
    for field in gl.static_range(0, FIELDS, 6):  # brings the first task into L2 in time
        gl.load(tasks + gl.program_id(0) * FIELDS + field, volatile=True)
    shared = _Shared(
        smem.allocate(dtype, 2, ROWS, shape.BLOCK_DV, CONSUMERS=1),
        smem.allocate(dtype, STAGES, shape.BLOCK_N, shape.BLOCK_DV, CONSUMERS=2),
        smem.allocate_tiles(dtype, 2, ROWS, _TAIL) if HAS_TAIL else None,
        smem.allocate_tiles(dtype, STAGES // 2, shape.BLOCK_N, _TAIL) if HAS_TAIL else None,
        smem.allocate_mailbox(),
    )
    maps = k_map, tail_map, v_map
    gdc_wait()  # the kernel before may still be running, and may be the schedule's
    gl.warp_specialize(
        [
            (_consume, (shared, tasks, results, scale, variant, shape, 0)),
            (_consume, (shared, tasks, results, scale, variant, shape, 1)),
            (_produce, (shared, tasks, queue, operands, table_stride, maps, variant, shape)),
        ],
        worker_num_warps=[4, 4],
        worker_num_regs=[232, 40],
    )


@gluon.jit
def _produce(shared, tasks, queue, operands, table_stride, maps, variant, shape):
    LOCAL: gl.constexpr = variant.window is not None or variant.chunk is not None
    gdc_wait()
    smem.fill_nothing(shared.kv_pipe, 0)  # tile 0 stays blank: see `_consume`
    m, n = gl.to_tensor(0), gl.to_tensor(1)  # the tiles of Q, and of K and V, so far
    index = first_task(tasks, gl.program_id(0))
    while index >= 0:
        task = read_task(tasks, index)
        for half in gl.static_range(2):
            row = half * ROWS + gl.arange(0, ROWS, gl.SliceLayout(1, COPY_LAYOUT))
            token, q_head = query_of(task, row, shape)
            starts = smem.row_starts(operands.q_strides, task.request, token, q_head)
            live = has_row(task, row)[:, None]
            tail = None if shared.q_tails is None else shared.q_tails.index(half)
            smem.fill_rows(shared.q_pipe, m + half, operands.q, starts, live, shape.DIM, tail)
        span = gl.cdiv(task.stop - task.start, shape.BLOCK_N) * shape.BLOCK_N
        first = task.start + span - (0 if LOCAL else task.rotation * shape.BLOCK_N)
        for _ in range(0, span, shape.BLOCK_N):
            first = gl.where(first == task.start, first + span, first) - shape.BLOCK_N
            _fill_block(shared, n, operands, table_stride, maps, task, first, shape)
            n += 2
        index = task.following
        if index == QUEUED:
            index = pop(queue)
            # The slot is free: the consumers had begun the task before this one when they left Q.
            smem.send(shared.mailbox, m // 2, index)
        m += 2
    gdc_launch_dependents()
    smem.drain()


@gluon.jit
def _fill_block(shared, n, operands, table_stride, maps, task, first, shape):
    """K and V from the key `first` on, as tiles n and n + 1."""
    pipe = shared.kv_pipe
    tail = None if shared.k_tails is None else smem.slot_of(shared.k_tails, n // 2)
    if shape.PAGE_SIZE == 0:
        corner = task.request, first, task.head
        smem.fill_box(pipe, n, maps[0], corner, tail, maps[1])
        smem.fill_box(pipe, n + 1, maps[2], corner)
    else:
        lane = gl.arange(0, shape.BLOCK_N, gl.SliceLayout(1, COPY_LAYOUT))
        key = gl.minimum(first + lane, task.stop - 1)  # the repeats are masked
        page, slot = locate(operands.table, table_stride, task.request, key, True, shape.PAGE_SIZE)
        starts = smem.row_starts(operands.k_strides, page, slot, task.head)
        smem.fill_rows(pipe, n, operands.k, starts, True, shape.DIM, tail)
        if shape.V_DIM != shape.DIM:
            starts = smem.row_starts(operands.v_strides, page, slot, task.head)
        smem.fill_rows(pipe, n + 1, operands.v, starts, True, shape.V_DIM)


@gluon.jit
def _consume(shared, tasks, results, scale, variant, shape, HALF: gl.constexpr):
    q_pipe, kv_pipe = shared.q_pipe, shared.kv_pipe
    SCORES: gl.constexpr = wgmma.product_layout(shape.BLOCK_N)
    LOCAL: gl.constexpr = variant.window is not None or variant.chunk is not None
    Q_IN_REGISTERS: gl.constexpr = shape.BLOCK_D <= 128  # there is no room for a wider one
    dtype: gl.constexpr = results.out.dtype.element_ty
    if HALF == 1:
        pass_turn(HALF)
    # A task's first step finishes the task before. The very first finishes a blank one, unstored.
    packed = pack(gl.zeros([ROWS, shape.BLOCK_N], gl.float32, SCORES), dtype)
    acc = gl.zeros([ROWS, shape.BLOCK_DV], gl.float32, wgmma.product_layout(shape.BLOCK_DV))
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
        products = _start_scores(shared, queries, smem.take(kv_pipe, n + 1), n, HALF)
        pass_turn(HALF)
        acc = hopper.warpgroup_mma_wait(1 if shared.k_tails is None else 2, deps=[sums])
        smem.release(kv_pipe, n)
        _store(results, finished, n > 0, acc, row_max, row_sum, shape, HALF)

        bounds = _bounds(task, variant, shape, LOCAL)
        scores = capped(_finish(products, kv_pipe, n + 1), variant)
        scores = _mask(scores, task, bounds[0], variant, shape, HALF, LOCAL, True)
        row_max = gl.full_like(row_max, -1e30)  # finite: a row may see none of this block
        weights, row_max, row_sum, rescale = softmax(scores, row_max, gl.zeros_like(row_sum), scale)
        packed, begun = pack(weights, dtype), gl.to_tensor(False)
        n += 2

        for run in gl.static_range(3 if LOCAL else 2):  # only the middle run needs no mask
            for block in range(bounds[run] - 1, bounds[run + 1] - 1, -1):
                keys = smem.take(kv_pipe, n + 1)
                await_turn(HALF)
                products = _start_scores(shared, queries, keys, n, HALF)
                sums = start_sums(packed, smem.take(kv_pipe, n), acc, begun)
                pass_turn(HALF)
                scores = hopper.warpgroup_mma_wait(1, deps=[products])
                smem.release(kv_pipe, n + 1)
                scores = capped(scores, variant)
                if run != 1:
                    scores = _mask(scores, task, block, variant, shape, HALF, LOCAL, run == 0)
                weights, row_max, row_sum, rescale = softmax(scores, row_max, row_sum, scale)
                acc = wgmma.rescale_rows(_finish(sums, kv_pipe, n), rescale)
                packed, begun = pack(weights, dtype), gl.to_tensor(True)
                n += 2
        if not Q_IN_REGISTERS:
            smem.release(q_pipe, m)
        previous, index = index, task.following
        if index == QUEUED:
            index = smem.receive(shared.mailbox, m // 2)
        m += 2

    if HALF == 0:
        await_turn(HALF)  # takes up the other's last pass
    acc = _finish(start_sums(packed, smem.take(kv_pipe, n), acc, begun), kv_pipe, n)
    _store(results, read_task(tasks, previous), n > 0, acc, row_max, row_sum, shape, HALF)


@gluon.jit
def _start_scores(shared, queries, keys, n, HALF: gl.constexpr):
    """`keys` is tile n + 1."""
    products = wgmma.start_scores(queries, keys)
    if shared.k_tails is not None:
        tail = smem.slot_of(shared.k_tails, n // 2)
        products = wgmma.add_scores(shared.q_tails.index(HALF), tail, products)
    return products


@gluon.jit
def _finish(product, kv_pipe, n):
    """Wait for the last product in flight, and release tile n, which it reads."""
    # This returns at once, but its branch keeps ptxas from hoisting the wait above earlier work.
    smem.take(kv_pipe, n)
    result = hopper.warpgroup_mma_wait(0, deps=[product])
    smem.release(kv_pipe, n)
    return result


@gluon.jit
def _bounds(task, variant, shape, LOCAL: gl.constexpr):
    """A task's last block, and the lowest block of each of the three runs that follow it.

    The first run has keys too late for some rows, the last has keys too early, and the middle none.
    """
    origin = _origin(task, shape, LOCAL)
    first, last = task.start // shape.BLOCK_N, (task.stop - 1 - origin) // shape.BLOCK_N
    edge = (task.first_row // shape.GROUP + task.shift + 1 - origin) // shape.BLOCK_N
    edge = gl.maximum(gl.minimum(edge, last), first)
    clear = first
    if LOCAL:
        bottom = (gl.minimum(task.first_row + BLOCK_M, task.rows) - 1) // shape.GROUP + task.shift
        early = first_key_jit(bottom, variant.window, variant.chunk) - task.start
        clear = gl.minimum(first + gl.cdiv(gl.maximum(early, 0), shape.BLOCK_N), edge)
    return last, edge, clear, first


@gluon.jit
def _origin(task, shape, LOCAL: gl.constexpr):
    """The first key of block 0. Under a window or a chunk, a task may start at any key."""
    return task.start % shape.BLOCK_N if LOCAL else 0


@gluon.jit
def _mask(
    scores, task, block, variant, shape, HALF: gl.constexpr, LOCAL: gl.constexpr, LATE: gl.constexpr
):
    row = task.first_row + HALF * ROWS + gl.arange(0, ROWS, gl.SliceLayout(1, scores.type.layout))
    position = row // shape.GROUP + task.shift
    first = block * shape.BLOCK_N + _origin(task, shape, LOCAL)
    if LATE:
        scores = wgmma.hide_after(scores, gl.minimum(position, task.stop - 1) - first)
    if LOCAL:
        first_key = first_key_jit(position, variant.window, variant.chunk)
        scores = wgmma.hide_before(scores, first_key - first)
    return scores


@gluon.jit
def _store(results, task, wanted, acc, row_max, row_sum, shape, HALF: gl.constexpr):
    is_whole = task.parts == 1
    row = HALF * ROWS + gl.arange(0, ROWS, row_max.type.layout)
    live = wanted & has_row(task, row)
    factor = close_softmax(results, task, is_whole, row, live, row_max, row_sum, shape)
    values = scale_rows(acc, factor).to(results.out.dtype.element_ty)
    values = gl.convert_layout(values, COPY_LAYOUT)
    row = HALF * ROWS + gl.arange(0, ROWS, gl.SliceLayout(1, COPY_LAYOUT))
    d = gl.arange(0, shape.BLOCK_DV, gl.SliceLayout(0, COPY_LAYOUT))[None, :]
    store_result(results, task, is_whole, row, wanted & has_row(task, row), d, values, shape)
