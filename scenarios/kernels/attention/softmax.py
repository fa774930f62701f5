"""The online softmax of the portable kernels. Scores are in base 2, to use `exp2`."""

import math

import triton
import triton.language as tl

from ..launch import INTERPRETED

# Triton's interpreter multiplies bf16 as if it were integers.
_WIDEN = tl.constexpr(INTERPRETED)


def score_scale(dim: int) -> float:
    return math.log2(math.e) / math.sqrt(dim)


@triton.jit
def dot(a, b, acc=None):
    if _WIDEN:
        a, b = a.to(tl.float32), b.to(tl.float32)
    return tl.dot(a, b, acc)


@triton.jit
def absorb(scores, values, row_max, row_sum, acc, scale):
    """Fold scores [M,N] and values [N,D] into row_max [M], row_sum [M] and acc [M,D].

    Every row needs a finite score in the first block that it sees.
    """
    new_max = tl.maximum(row_max, tl.max(scores, 1) * scale)
    weights = tl.exp2(scores * scale - new_max[:, None])
    rescale = tl.exp2(row_max - new_max)
    acc = dot(weights.to(values.dtype), values, acc * rescale[:, None])
    return new_max, row_sum * rescale + tl.sum(weights, 1), acc
