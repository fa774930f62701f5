"""MLA decode on Hopper, in Gluon: one program for each SM, of three warpgroups.

A program serves 64 of a request's (token, head) pairs. A producer streams the cache through shared
memory, where one block serves as K and as V. The sums of 64 rows outgrow one warpgroup's registers,
so two share the latent's columns. The leader also takes the scores and the softmax, and hands the
weights to the follower in the place of the block's rotary keys, which it has finished with.

A row of q, of the cache or of the new tokens is a latent, with its rotary part right behind it.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from .. import group
from ..cache import locate, offset
from ..layer import Layer
from ..tasks import first_task, has_last_key, read_task
from ..tiles import close_softmax, has_row, store_result
from . import smem_pipeline as smem
from . import wgmma
from .gluon_compat import sync_warps
from .smem_pipeline import COPY_LAYOUT
from .wgmma import ROWS

BLOCK_M = ROWS
BLOCK_N = gl.constexpr(64)
STAGES = gl.constexpr(2)  # with Q, they fill shared memory
_ROTARY = gl.constexpr(64)  # columns; as many as the weights have


class _Inputs(NamedTuple):
    tasks: Any
    operands: Any
    table_stride: Any
    new: Any


class _Tiles(NamedTuple):
    """A pipeline of rotary parts, whose barriers also stand for the two halves of the latents."""

    pipe: Any
    halves: Any


class _Handover(NamedTuple):
    """What the leader leaves for the follower beside a block's weights. A stage has a slot."""

    rescale: Any
    row_sum: Any
    ready: Any  # barriers


def serves(layer: Layer) -> bool:
    cache = layer.cache
    if layer.qv is None or cache.is_fp8 or cache.block_v_dim < 128:
        return False
    return all(map(smem.addressable, (layer.q, layer.qv, cache.k, cache.v, *(layer.new or ()))))


@gluon.jit(do_not_specialize=["table_stride"])
def attend(tasks, operands, table_stride, new, qv, results, scale, shape, TOKENS: gl.constexpr):
    dtype: gl.constexpr = qv.dtype.element_ty
    queries, keys = _allocate(dtype, 1, shape, 1), _allocate(dtype, STAGES, shape, 2)
    handover = _Handover(_row_values(), _row_values(), smem.barriers(STAGES, arrivals=1))
    inputs = _Inputs(tasks, operands, table_stride, new)
    gl.warp_specialize(
        [
            (_lead, (queries, keys, handover, tasks, results, scale, shape, TOKENS)),
            (_follow, (keys, handover, inputs, results, shape, TOKENS)),
            (_produce, (queries, keys, inputs, qv, shape, TOKENS)),
        ],
        worker_num_warps=[4, 4],
        worker_num_regs=[184, 88],
    )


@gluon.jit
def _allocate(dtype: gl.constexpr, SLOTS: gl.constexpr, shape, CONSUMERS: gl.constexpr):
    left = smem.allocate_tiles(dtype, SLOTS, ROWS, shape.BLOCK_DV // 2)
    right = smem.allocate_tiles(dtype, SLOTS, ROWS, shape.BLOCK_DV // 2)
    return _Tiles(smem.allocate(dtype, SLOTS, ROWS, _ROTARY, CONSUMERS), (left, right))


@gluon.jit
def _row_values():
    layout: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, order=[0])
    return gl.allocate_shared_memory(gl.float32, [STAGES, ROWS], layout)


@gluon.jit
def _stop(task, TOKENS: gl.constexpr):
    """The schedule ends at a request's first new token, and its last part takes the others too."""
    return task.stop + gl.where(has_last_key(task), TOKENS - 1, 0)


@gluon.jit
def _produce(queries, keys, inputs, qv, shape, TOKENS: gl.constexpr):
    tasks, operands = inputs.tasks, inputs.operands
    lane = gl.arange(0, ROWS, gl.SliceLayout(1, COPY_LAYOUT))
    column, index = group.column(shape), first_task(tasks, gl.program_id(1))
    task = read_task(tasks, gl.program_id(1))
    rows = _key_rows(inputs, task, task.start + lane, shape, TOKENS)
    gdc_wait()  # the kernel before may still be running: so far only tables have been read
    m, n = gl.to_tensor(0), gl.to_tensor(0)  # the tiles of Q, and of the cache, so far
    while index >= 0:
        upcoming, stop = read_task(tasks, gl.maximum(task.following, 0)), _stop(task, TOKENS)
        for first in range(task.start, stop, BLOCK_N):
            # Ask for the next block's pages first, or they would queue behind this block's rows.
            if first + BLOCK_N < stop:
                owner, ahead = task, first + BLOCK_N
            else:
                owner, ahead = upcoming, upcoming.start
            next_rows = _key_rows(inputs, owner, ahead + lane, shape, TOKENS)
            _fill(keys, n, rows, lane < stop - first, shape)
            if first == task.start:  # Q's slot is free later than the first block's
                head = column.first_q_head + lane
                q_rows = qv + offset(operands.q_strides, task.first_token, head * 0, head)
                _fill(queries, m, q_rows, lane < column.q_heads, shape)
            rows = next_rows
            n += 1
        index, task = task.following, upcoming
        m += 1
    smem.drain()


@gluon.jit
def _key_rows(inputs, task, key, shape, TOKENS: gl.constexpr):
    """New tokens are read from where they were given, so that nothing waits for the append."""
    rows = _cache_rows(inputs, task, key, key < _stop(task, TOKENS), shape)
    if inputs.new is not None:
        rows = gl.where(key < task.shift, rows, _new_rows(inputs.new, task, key))
        rows = gl.multiple_of(rows, 16)  # bytes; Triton 3.9 forgets this in `where`
    return rows


@gluon.jit
def _cache_rows(inputs, task, key, live, shape):
    operands, table_stride = inputs.operands, inputs.table_stride
    page, slot = locate(operands.table, table_stride, task.request, key, live, shape.PAGE_SIZE)
    return operands.v + offset(operands.v_strides, page, slot, page * 0)


@gluon.jit
def _new_rows(new, task, key):
    first = new.v + task.first_token.to(gl.int64) * new.v_strides[0]
    return first + (key - task.shift).to(gl.int64) * new.v_strides[1]


@gluon.jit
def _fill(tiles, n, rows, live, shape):
    HALF: gl.constexpr = shape.BLOCK_DV // 2
    rotary, filled = smem.claim(tiles.pipe, n)
    for half in gl.static_range(2):
        latent = smem.slot_of(tiles.halves[half], n)
        smem.copy_rows(latent, rows + half * HALF, live[:, None], shape.V_DIM - half * HALF)
    smem.copy_rows(rotary, rows + shape.V_DIM, live[:, None], shape.DIM)
    smem.commit(filled)


@gluon.jit
def _lead(queries, keys, handover, tasks, results, scale, shape, TOKENS: gl.constexpr):
    SCORES: gl.constexpr = wgmma.product_layout(BLOCK_N)
    dtype: gl.constexpr = results.out.dtype.element_ty
    row = gl.arange(0, ROWS, gl.SliceLayout(1, SCORES))
    token = (group.column(shape).first_q_head + row) // (shape.GROUP // TOKENS)
    index = first_task(tasks, gl.program_id(1))
    gdc_wait()
    gdc_launch_dependents()
    m, n = gl.to_tensor(0), gl.to_tensor(0)
    while index >= 0:
        task = read_task(tasks, index)
        stop, acc = _stop(task, TOKENS), _zeros(shape)
        row_max = gl.full([ROWS], -1e30, gl.float32, row.type.layout)
        row_sum = gl.zeros_like(row_max)
        q_rotary = smem.take(queries.pipe, m)
        for first in range(task.start, stop, BLOCK_N):
            rotary = smem.take(keys.pipe, n)
            products = wgmma.start_scores(q_rotary, rotary)
            for half in gl.static_range(2):
                latent = smem.slot_of(keys.halves[half], n)
                products = wgmma.add_scores(queries.halves[half].index(0), latent, products)
            scores = hopper.warpgroup_mma_wait(0, deps=[products])
            is_last = first + BLOCK_N >= stop
            if is_last:
                smem.release(queries.pipe, m)
            if first + BLOCK_N > task.stop:
                scores = wgmma.hide_after(scores, gl.minimum(task.shift + token, stop - 1) - first)
            weights, row_max, row_sum, rescale = wgmma.softmax(scores, row_max, row_sum, scale)
            packed, acc = wgmma.pack(weights, dtype), wgmma.rescale_rows(acc, rescale)
            sync_warps()  # every warp has finished with the rotary keys
            sums = wgmma.start_sums(packed, smem.slot_of(keys.halves[0], n), acc, True)
            rotary.store(wgmma.unpack(packed, dtype))
            smem.slot_of(handover.rescale, n).store(rescale)
            smem.slot_of(handover.row_sum, n).store(row_sum)
            hopper.fence_async_shared()
            smem.signal(smem.slot_of(handover.ready, n))
            acc = hopper.warpgroup_mma_wait(0, deps=[sums])
            if not is_last:
                smem.release(keys.pipe, n)
            n += 1
        tile = _tile(task, shape)
        live = has_row(tile, row)
        factor = close_softmax(results, tile, task.parts == 1, row, live, row_max, row_sum, shape)
        _store(keys, n - 1, results, tile, wgmma.scale_rows(acc, factor), shape, 0)
        index = task.following
        m += 1


@gluon.jit
def _follow(keys, handover, inputs, results, shape, TOKENS: gl.constexpr):
    BY_ROW: gl.constexpr = gl.SliceLayout(1, wgmma.product_layout(shape.BLOCK_DV // 2))
    tasks, new = inputs.tasks, inputs.new
    index = first_task(tasks, gl.program_id(1))
    gdc_wait()
    n = gl.to_tensor(0)
    while index >= 0:
        task = read_task(tasks, index)
        if new is not None and has_last_key(task) & (gl.program_id(0) == 0):
            _append(inputs, task, shape, TOKENS)
        stop, acc = _stop(task, TOKENS), _zeros(shape)
        for first in range(task.start, stop, BLOCK_N):
            weights = smem.take(keys.pipe, n)
            mbarrier.wait(smem.slot_of(handover.ready, n), n // STAGES & 1)
            acc = wgmma.rescale_rows(acc, smem.slot_of(handover.rescale, n).load(BY_ROW))
            acc = hopper.warpgroup_mma(weights, smem.slot_of(keys.halves[1], n), acc)
            if first + BLOCK_N < stop:
                smem.release(keys.pipe, n)
            n += 1
        acc = wgmma.scale_rows(acc, 1 / smem.slot_of(handover.row_sum, n - 1).load(BY_ROW))
        _store(keys, n - 1, results, _tile(task, shape), acc, shape, 1)
        index = task.following


@gluon.jit
def _zeros(shape):
    HALF: gl.constexpr = shape.BLOCK_DV // 2
    return gl.zeros([ROWS, HALF], gl.float32, wgmma.product_layout(HALF))


@gluon.jit
def _tile(task, shape):
    return group.as_tile(task, gl.program_id(0) * 2 * gl.num_programs(1), task.parts, shape)


@gluon.jit
def _store(keys, n, results, tile, acc, shape, HALF: gl.constexpr):
    """The result changes its layout in the place of the task's last block, n, and releases that."""
    spent = smem.slot_of(keys.halves[HALF], n)
    sync_warps()
    spent.store(acc.to(spent.dtype))
    sync_warps()
    values = spent.load(COPY_LAYOUT)
    smem.release(keys.pipe, n)
    row = gl.arange(0, ROWS, gl.SliceLayout(1, COPY_LAYOUT))
    d = HALF * acc.shape[1] + gl.arange(0, acc.shape[1], gl.SliceLayout(0, COPY_LAYOUT))[None, :]
    store_result(results, tile, tile.parts == 1, row, has_row(tile, row), d, values, shape)


@gluon.jit
def _append(inputs, task, shape, TOKENS: gl.constexpr):
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, 8], [1, 32], [4, 1], [1, 0])  # a warp a token
    token = gl.arange(0, 4, gl.SliceLayout(1, LAYOUT))
    d = gl.arange(0, 2 * shape.BLOCK_DV, gl.SliceLayout(0, LAYOUT))[None, :]
    key, live = task.shift + token, (token < TOKENS)[:, None] & (d < shape.V_DIM + shape.DIM)
    rows = _cache_rows(inputs, task, key, token < TOKENS, shape)
    gl.store(rows[:, None] + d, gl.load(_new_rows(inputs.new, task, key)[:, None] + d, live), live)
