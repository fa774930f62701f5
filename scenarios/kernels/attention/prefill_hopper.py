"""Prefill on Hopper, in Gluon: one program for each SM, of three warpgroups.

A producer streams tiles through a ring in shared memory, in the order Q K V K V ... for one task
after another. Two consumers own 64 rows each. In every step a consumer starts this block's Q.K and
the previous block's P.V, and takes the softmax while the matrix units work. The steps run on across
tasks, so the units do not drain between them. Keys are taken last block first, which puts the
causal mask in a task's first step.
"""

from typing import Any

from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from . import smem_pipeline as smem
from .cache import Cache, locate
from .smem_pipeline import COPY_LAYOUT
from .tasks import read_task

TILE = gl.constexpr(128)  # rows of a task, and keys of a block
_SLOTS = gl.constexpr(6)
_TURN_BARRIERS = gl.constexpr(14)  # the last two named barriers; Triton counts its own up from 0


def serves(q: Tensor, cache: Cache) -> bool:
    if cache.page_table is not None and cache.k.stride() != cache.v.stride():
        return False  # the producer has registers for one set of offsets
    return cache.block_dim in (64, 128) and all(map(smem.addressable, (q, cache.k, cache.v)))


def arguments(cache: Cache) -> dict[str, Any]:
    """What this kernel takes beyond the arguments of the portable one."""
    k_map = v_map = None
    if cache.page_table is None:  # TMA can fetch dense blocks
        box = [1, TILE.value, 1, cache.block_dim]
        layout = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16, rank=4)
        k_map, v_map = (TensorDescriptor.from_tensor(x, box, layout) for x in (cache.k, cache.v))
    return {"k_map": k_map, "v_map": v_map, "num_warps": 4, "launch_pdl": True}


@gluon.constexpr_function
def _product_layout(columns):
    return gl.NVMMADistributedLayout([3, 0], warps_per_cta=[4, 1], instr_shape=[16, columns, 16])


@gluon.constexpr_function
def _operand_layout(columns):
    return gl.DotOperandLayout(operand_index=0, parent=_product_layout(columns), k_width=2)


@gluon.jit
def _produce(
    buffers,
    tiles,
    q,
    k,
    v,
    k_map,
    v_map,
    table,
    q_strides,
    k_strides,
    table_stride,
    GROUP: gl.constexpr,
    PAGE_SIZE: gl.constexpr,
    DIM: gl.constexpr,
):
    lane = gl.arange(0, TILE, gl.SliceLayout(1, COPY_LAYOUT))
    smem.fill_nothing(buffers, 0)  # tile 0 stays blank: see `_consume`
    n = gl.to_tensor(1)
    index = gl.program_id(0)
    while index >= 0:
        request, head, first_row, first_token, rows, _, key_count, index = read_task(tiles, index)
        gdc_wait()  # the kernel before may still be running: so far only the plan has been read
        # Past the end, a tile repeats its last row. Those copies are masked or never stored.
        row = gl.minimum(first_row + lane, rows - 1).to(gl.uint32)
        token, q_head = first_token + row // GROUP, head * GROUP + row % GROUP
        smem.fill_rows(buffers, n, q, smem.row_starts(q_strides, request, token, q_head), True, DIM)
        n += 1
        for block in range((key_count - 1) // TILE, -1, -1):
            if k_map is not None:
                smem.fill_box(buffers, n, k_map, [request, block * TILE, head, 0])
                smem.fill_box(buffers, n + 1, v_map, [request, block * TILE, head, 0])
            else:
                position = gl.minimum(block * TILE + lane, key_count - 1).to(gl.uint32)
                page, slot = locate(table, table_stride, request, position, True, PAGE_SIZE)
                starts = smem.row_starts(k_strides, page, slot, head)
                smem.fill_rows(buffers, n, k, starts, True, DIM)
                smem.fill_rows(buffers, n + 1, v, starts, True, DIM)
            n += 2
    gdc_launch_dependents()
    smem.drain()


# The consumers, in ping-pong: one's softmax runs during the other's WGMMAs.


@gluon.jit
def _await_turn(HALF: gl.constexpr):
    barrier: gl.constexpr = _TURN_BARRIERS + HALF
    gl.inline_asm_elementwise("bar.sync $1, 256; // $0", "=r,n", [barrier], gl.int32, False, 1)


@gluon.jit
def _pass_turn(HALF: gl.constexpr):
    barrier: gl.constexpr = _TURN_BARRIERS + 1 - HALF
    gl.inline_asm_elementwise("bar.arrive $1, 256; // $0", "=r,n", [barrier], gl.int32, False, 1)


@gluon.jit
def _start_scores(queries, keys):
    unused = gl.zeros([64, TILE], gl.float32, _product_layout(TILE))
    return hopper.warpgroup_mma(queries, keys.permute((1, 0)), unused, use_acc=False, is_async=True)


@gluon.jit
def _start_sums(packed, values, acc, begun):
    even, odd = packed.to(gl.int16), (packed >> 16).to(gl.int16)
    weights = gl.join(even, odd).reshape([64, TILE]).to(values.dtype, bitcast=True)
    weights = gl.convert_layout(weights, _operand_layout(acc.shape[1]), assert_trivial=True)
    return hopper.warpgroup_mma(weights, values, acc, use_acc=begun, is_async=True)


@gluon.jit
def _finish(product, buffers, n):
    """Wait for the last product in flight, and release tile n, which it reads."""
    # This returns at once, but its branch keeps ptxas from hoisting the wait above earlier work.
    smem.take(buffers, n)
    result = hopper.warpgroup_mma_wait(0, deps=[product])
    smem.release(buffers, n)
    return result


@gluon.jit
def _mask(scores, tile, block, GROUP: gl.constexpr, HALF: gl.constexpr):
    _, _, first_row, _, _, shift, key_count, _ = tile
    row = first_row + HALF * 64 + gl.arange(0, 64, gl.SliceLayout(1, scores.type.layout))
    last_key = gl.minimum(row // GROUP + shift, key_count - 1) - block * TILE
    key = gl.arange(0, TILE, gl.SliceLayout(0, scores.type.layout))[None, :]
    # Only bits 1 and 2 of `key` differ between threads. Without them it is a constant.
    return gl.where((key & ~6) <= last_key[:, None] - (key & 6), scores, float("-inf"))


@gluon.jit
def _softmax(scores, row_max, row_sum, scale):
    """Returns the weights, the new row_max and row_sum, and the factor that rescales older sums."""
    new_max = gl.maximum(row_max, gl.max(scores, 1) * scale)
    weights = gl.exp2(scores * scale - new_max[:, None])
    rescale = gl.exp2(row_max - new_max)
    return weights, new_max, row_sum * rescale + gl.sum(weights, 1), rescale


@gluon.jit
def _pack(weights, dtype: gl.constexpr):
    """Round to 16 bits, two to a word. Carried around a loop singly, they take a register each."""
    even, odd = gl.split(weights.reshape([64, TILE // 2, 2]))
    kind: gl.constexpr = "bf16x2" if dtype == gl.bfloat16 else "f16x2"
    return gl.inline_asm_elementwise(
        "cvt.rn." + kind + ".f32 $0, $2, $1;", "=r,r,r", [even, odd], gl.int32, is_pure=True, pack=1
    )


@gluon.jit
def _scale_rows(acc, factor):
    return acc * gl.convert_layout(factor, gl.SliceLayout(1, acc.type.layout))[:, None]


@gluon.jit
def _store(
    out,
    out_strides,
    tile,
    wanted,
    acc,
    row_sum,
    GROUP: gl.constexpr,
    DIM: gl.constexpr,
    HALF: gl.constexpr,
):
    request, head, first_row, first_token, rows, _, _, _ = tile
    result = gl.convert_layout(_scale_rows(acc, 1 / row_sum).to(out.dtype.element_ty), COPY_LAYOUT)
    row = (first_row + HALF * 64 + gl.arange(0, 64, gl.SliceLayout(1, COPY_LAYOUT))).to(gl.uint32)
    d = gl.arange(0, acc.shape[1], gl.SliceLayout(0, COPY_LAYOUT))[None, :]
    token, q_head = first_token + row // GROUP, head * GROUP + row % GROUP
    starts = smem.row_starts(out_strides, request, token, q_head)
    target = smem.row_pointers(out, starts, d.shape[1])
    gl.store(target, result, mask=(wanted & (row < rows))[:, None] & (d < DIM))


@gluon.jit
def _consume(
    buffers,
    tiles,
    out,
    out_strides,
    scale,
    GROUP: gl.constexpr,
    DIM: gl.constexpr,
    HALF: gl.constexpr,
):
    BLOCK_D: gl.constexpr = buffers[0].shape[2]
    ROWS: gl.constexpr = gl.SliceLayout(1, _product_layout(TILE))
    dtype: gl.constexpr = out.dtype.element_ty
    if HALF == 1:
        _pass_turn(HALF)
    # A task's first step finishes the task before. The very first finishes a blank one, unstored.
    packed = _pack(gl.zeros([64, TILE], gl.float32, _product_layout(TILE)), dtype)
    acc = gl.zeros([64, BLOCK_D], gl.float32, _product_layout(BLOCK_D))
    begun = gl.to_tensor(False)  # whether `acc` holds sums of this task
    row_sum = gl.zeros([64], gl.float32, ROWS)
    n = gl.to_tensor(0)  # the V tile that the `packed` weights are waiting for
    previous, index = gl.to_tensor(0), gl.program_id(0)
    while index >= 0:
        queries = smem.take(buffers, n + 1).slice(HALF * 64, 64).load(_operand_layout(TILE))
        smem.release(buffers, n + 1)
        finished, tile = read_task(tiles, previous), read_task(tiles, index)
        values = smem.take(buffers, n)
        _await_turn(HALF)
        sums = _start_sums(packed, values, acc, begun)
        products = _start_scores(queries, smem.take(buffers, n + 2))
        _pass_turn(HALF)
        acc = hopper.warpgroup_mma_wait(1, deps=[sums])
        smem.release(buffers, n)
        _store(out, out_strides, finished, n > 0, acc, row_sum, GROUP, DIM, HALF)

        _, _, first_row, _, _, shift, key_count, following = tile
        last = (key_count - 1) // TILE
        scores = _mask(_finish(products, buffers, n + 2), tile, last, GROUP, HALF)
        row_max = gl.full([64], -1e30, gl.float32, ROWS)  # finite: a row may see none of this block
        weights, row_max, row_sum, rescale = _softmax(
            scores, row_max, gl.zeros_like(row_sum), scale
        )
        packed, begun = _pack(weights, dtype), gl.to_tensor(False)
        n += 3

        # Every row sees all of the blocks before `edge`.
        edge = gl.minimum((first_row // GROUP + shift + 1) // TILE, last)
        for clear in gl.static_range(2):
            for block in range((edge if clear else last) - 1, -1 if clear else edge - 1, -1):
                keys = smem.take(buffers, n + 1)
                _await_turn(HALF)
                products = _start_scores(queries, keys)
                sums = _start_sums(packed, smem.take(buffers, n), acc, begun)
                _pass_turn(HALF)
                scores = hopper.warpgroup_mma_wait(1, deps=[products])
                smem.release(buffers, n + 1)
                if not clear:
                    scores = _mask(scores, tile, block, GROUP, HALF)
                weights, row_max, row_sum, rescale = _softmax(scores, row_max, row_sum, scale)
                acc = _scale_rows(_finish(sums, buffers, n), rescale)
                packed, begun = _pack(weights, dtype), gl.to_tensor(True)
                n += 2
        previous, index = index, following

    if HALF == 0:
        _await_turn(HALF)  # takes up the other's last pass
    acc = _finish(_start_sums(packed, smem.take(buffers, n), acc, begun), buffers, n)
    _store(out, out_strides, read_task(tiles, previous), True, acc, row_sum, GROUP, DIM, HALF)


@gluon.jit(do_not_specialize=["table_stride"])
def attend(
    q,
    k,
    v,
    k_map,
    v_map,
    table,
    out,
    tiles,
    q_strides,
    k_strides,
    v_strides,  # unused: V has a tensor map, or K's strides
    out_strides,
    table_stride,
    scale,
    GROUP: gl.constexpr,
    PAGE_SIZE: gl.constexpr,
    DIM: gl.constexpr,
    BLOCK_D: gl.constexpr,
):
    buffers = smem.allocate(q.dtype.element_ty, _SLOTS, TILE, BLOCK_D, CONSUMERS=2)
    gl.warp_specialize(
        [
            (_consume, (buffers, tiles, out, out_strides, scale, GROUP, DIM, 0)),
            (_consume, (buffers, tiles, out, out_strides, scale, GROUP, DIM, 1)),
            (_produce, (buffers, tiles, q, k, v, k_map, v_map, table, q_strides, k_strides,
                        table_stride, GROUP, PAGE_SIZE, DIM)),
        ],
        worker_num_warps=[4, 4],
        worker_num_regs=[232, 40],
    )  # fmt: skip
