"""The online softmax of the portable kernels. Scores are in base 2, to use `exp2`."""

import math

import triton
import triton.language as tl

from ..launch import INTERPRETED

# Triton's interpreter multiplies bf16 as if it were integers.
_WIDEN = tl.constexpr(INTERPRETED)


def in_base_2(scale: float) -> float:
    return math.log2(math.e) * scale


@triton.jit
def dot(a, b, acc=None):
    if _WIDEN:
        a, b = a.to(tl.float32), b.to(tl.float32)
    return tl.dot(a, b, acc)


@triton.jit
def empty(ROWS: tl.constexpr, WIDTH: tl.constexpr):
    """row_max, row_sum and acc before any key. The first is finite: a block may be all hidden."""
    row_max = tl.full([ROWS], -1e30, tl.float32)
    return row_max, tl.zeros([ROWS], tl.float32), tl.zeros([ROWS, WIDTH], tl.float32)


@triton.jit
def absorb(scores, values, row_max, row_sum, acc, scale):
    """Fold scores [M,N] and values [N,Dv] into row_max [M], row_sum [M] and acc [M,Dv]."""
    new_max = tl.maximum(row_max, tl.max(scores, 1) * scale)
    weights = tl.exp2(scores * scale - new_max[:, None])
    rescale = tl.exp2(row_max - new_max)
    acc = dot(weights.to(values.dtype), values, acc * rescale[:, None])
    return new_max, row_sum * rescale + tl.sum(weights, 1), acc
