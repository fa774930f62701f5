"""Attention's two matrix products as WGMMAs, and the mask and the softmax between them.

Two warpgroups in ping-pong take turns at starting their products, so that one's softmax runs during
the other's WGMMAs.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper

ROWS = gl.constexpr(64)  # of a warpgroup
_LAG = gl.constexpr(8.0)  # in base 2: a weight is at most 256, which fp16 holds
_TURN_BARRIERS = gl.constexpr(14)  # the last two named barriers; Triton counts its own up from 0


@gluon.constexpr_function
def product_layout(columns):
    return gl.NVMMADistributedLayout([3, 0], warps_per_cta=[4, 1], instr_shape=[16, columns, 16])


@gluon.constexpr_function
def operand_layout(columns):
    return gl.DotOperandLayout(operand_index=0, parent=product_layout(columns), k_width=2)


@gluon.jit
def await_turn(HALF: gl.constexpr):
    barrier: gl.constexpr = _TURN_BARRIERS + HALF
    gl.inline_asm_elementwise("bar.sync $1, 256; // $0", "=r,n", [barrier], gl.int32, False, 1)


@gluon.jit
def pass_turn(HALF: gl.constexpr):
    barrier: gl.constexpr = _TURN_BARRIERS + 1 - HALF
    gl.inline_asm_elementwise("bar.arrive $1, 256; // $0", "=r,n", [barrier], gl.int32, False, 1)


@gluon.jit
def start_scores(queries, keys):
    BLOCK_N: gl.constexpr = keys.shape[0]
    unused = gl.zeros([ROWS, BLOCK_N], gl.float32, product_layout(BLOCK_N))
    return hopper.warpgroup_mma(queries, keys.permute((1, 0)), unused, use_acc=False, is_async=True)


@gluon.jit
def add_scores(queries, keys, products):
    """Start adding more columns of head_dim to `products`, which may still be in flight."""
    return hopper.warpgroup_mma(queries, keys.permute((1, 0)), products, is_async=True)


@gluon.jit
def hide_after(scores, last_key):
    """Mask each row's keys after its `last_key`, which counts from the start of the block."""
    key = gl.arange(0, scores.shape[1], gl.SliceLayout(0, scores.type.layout))[None, :]
    # Only bits 1 and 2 of `key` differ between threads. Without them it is a constant.
    return gl.where((key & ~6) <= last_key[:, None] - (key & 6), scores, float("-inf"))


@gluon.jit
def hide_before(scores, first_key):
    key = gl.arange(0, scores.shape[1], gl.SliceLayout(0, scores.type.layout))[None, :]
    return gl.where((key & ~6) >= first_key[:, None] - (key & 6), scores, float("-inf"))


@gluon.jit
def softmax(scores, row_max, row_sum, scale):
    """Returns the weights, the new row_max and row_sum, and the factor that rescales older sums.

    row_max may lag behind the true maximum, as in FlashAttention 4. So the factor is mostly 1.
    """
    block_max = gl.max(scores, 1) * scale
    new_max = gl.where(block_max > row_max + _LAG, block_max, row_max)
    weights = gl.exp2(scores * scale - new_max[:, None])
    rescale = gl.exp2(row_max - new_max)
    return weights, new_max, row_sum * rescale + gl.sum(weights, 1), rescale


@gluon.jit
def start_sums(packed, values, acc, begun):
    weights = unpack(packed, values.dtype)
    weights = gl.convert_layout(weights, operand_layout(acc.shape[1]), assert_trivial=True)
    return hopper.warpgroup_mma(weights, values, acc, use_acc=begun, is_async=True)


@gluon.jit
def pack(weights, dtype: gl.constexpr):
    """Round to 16 bits, two to a word. Carried around a loop singly, they take a register each."""
    even, odd = gl.split(weights.reshape([ROWS, weights.shape[1] // 2, 2]))
    kind: gl.constexpr = "bf16x2" if dtype == gl.bfloat16 else "f16x2"
    return gl.inline_asm_elementwise(
        "cvt.rn." + kind + ".f32 $0, $2, $1;", "=r,r,r", [even, odd], gl.int32, is_pure=True, pack=1
    )


@gluon.jit
def unpack(packed, dtype: gl.constexpr):
    even, odd = packed.to(gl.int16), (packed >> 16).to(gl.int16)
    return gl.join(even, odd).reshape([ROWS, 2 * packed.shape[1]]).to(dtype, bitcast=True)


@gluon.jit
def scale_rows(acc, factor):
    return acc * gl.convert_layout(factor, gl.SliceLayout(1, acc.type.layout))[:, None]


@gluon.jit
def rescale_rows(acc, factor):
    """As `scale_rows`, but a warp whose factors are all 1 skips the work."""
    EACH: gl.constexpr = acc.shape[1] // 2  # a thread's elements
    factor = gl.convert_layout(factor, gl.SliceLayout(1, acc.type.layout))[:, None]
    return gl.inline_asm_elementwise(
        _rescaling(EACH), _in_place(EACH), [acc, factor], gl.float32, is_pure=True, pack=EACH
    )


@gluon.constexpr_function
def _rescaling(each):
    """Gluon's `if` is taken by a whole warpgroup, so the branch is written in PTX.

    The operands are the results, `acc` and the factors. Factors 0 and 2 are a thread's two rows'.
    """
    factors = 2 * each
    products = " ".join(f"mul.f32 ${i}, ${i}, ${factors + i};" for i in range(each))
    return f"""{{
        .reg .pred shrinks;
        setp.neu.f32 shrinks, ${factors}, 1.0;
        setp.neu.or.f32 shrinks, ${factors + 2}, 1.0, shrinks;
        vote.sync.any.pred shrinks, shrinks, 0xffffffff;
        @!shrinks bra.uni DONE;
        {products}
        DONE:
    }}"""


@gluon.constexpr_function
def _in_place(each):
    return ",".join(["=f"] * each + [str(i) for i in range(each)] + ["f"] * each)
