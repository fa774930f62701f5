"""Decode from an fp8 cache, without rounding q or the weights to fp8.

The cache goes through shared memory as 16-bit pairs of neighbours, since `ldmatrix` can transpose
nothing smaller. In registers one instruction widens two values to fp16, and none does to bf16. So
the products are in fp16 whatever q is.

Each value stays in its thread, which changes the order of head_dim. The queries are put in the
order of the keys, and the result comes out in that of the values.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def widen_keys(pairs):
    """[D/2,N] to [D,N]. A register holds four columns of a key, and the later two go to the end."""
    early, late = _widen(pairs, "mov.b32 word, $2")
    both = gl.join(early, late).permute(2, 0, 1).reshape([2 * pairs.shape[0], pairs.shape[1]])
    return gl.convert_layout(both, pairs.type.layout, assert_trivial=True)


@gluon.jit
def widen_values(pairs):
    """[N,D/2] to [N,D]. A register holds two columns of two keys, and odd columns go to the end."""
    even, odd = _widen(pairs, "prmt.b32 word, $2, 0, 0x3120")
    both = gl.join(even, odd).permute(0, 2, 1).reshape([pairs.shape[0], 2 * pairs.shape[1]])
    return gl.convert_layout(both, pairs.type.layout, assert_trivial=True)


@gluon.jit
def _widen(pairs, ARRANGE: gl.constexpr):
    return gl.inline_asm_elementwise(
        _widening(ARRANGE), "=r,=r,r", [pairs], (gl.float16, gl.float16), is_pure=True, pack=2
    )


@gluon.constexpr_function
def _widening(arrange):
    """`arrange` is an instruction that puts the four bytes in `word`, two for each result."""
    return f"""{{
        .reg .b32 word;
        .reg .b16 low, high;
        {arrange};
        mov.b32 {{low, high}}, word;
        cvt.rn.f16x2.e4m3x2 $0, low;
        cvt.rn.f16x2.e4m3x2 $1, high;
    }}"""


@gluon.jit
def value_column(d, WIDTH: gl.constexpr):
    """The place in head_dim of the widened values' column d."""
    return d % (WIDTH // 2) * 2 + d // (WIDTH // 2)


@gluon.jit
def match_queries(queries, ROW_LAYOUT: gl.constexpr):
    """Queries [M,D] as widened keys need them, and the factor that their products then lack.

    A row of bf16 is divided by a power of two that brings it into fp16's range. That is exact for
    every value within a factor of 2**31 of the row's largest.
    """
    unit = 1.0
    if queries.dtype == gl.bfloat16:
        queries = queries.to(gl.float32)
        exponent = gl.max(gl.abs(queries), 1).to(gl.int32, bitcast=True) & 0x7F800000
        unit = gl.maximum(exponent.to(gl.float32, bitcast=True), 2.0**-100) * 2.0**-14
        queries = (queries * (1 / unit)[:, None]).to(gl.float16)
        unit = gl.convert_layout(unit, ROW_LAYOUT)[:, None]
    fours = queries.reshape([queries.shape[0], queries.shape[1] // 4, 2, 2])
    return fours.permute(0, 2, 1, 3).reshape(queries.shape), unit
