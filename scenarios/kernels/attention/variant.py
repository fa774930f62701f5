"""How a layer departs from plain attention: one small function each.

Triton treats an argument of None as a constant, so a kernel holds only the pieces that it uses.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor
from triton.language import target_info

from ..launch import INTERPRETED

_COMPILED = tl.constexpr(not INTERPRETED)
_LOG2_E = tl.constexpr(math.log2(math.e))


class Variant(NamedTuple):
    window: int | None = None  # a query sees this many keys, its own included
    chunk: int | None = None  # a query sees the keys since the last multiple of this
    softcap: float | None = None  # a score becomes `softcap * tanh(score / softcap)`
    sinks: Tensor | None = None  # [Hq]: for each head, one more logit, which has no V

    def for_products(self, scale: float) -> "Variant":
        """With the cap in the units of q.k, since the kernels apply `scale` inside `exp2`."""
        return self._replace(softcap=self.softcap and self.softcap / scale)


def first_key(position, window, chunk):
    """The first key that a query at `position` sees. Plain arithmetic, for plans and kernels."""
    first = position * 0
    if chunk is not None:
        first = position // chunk * chunk
    if window is not None:
        later = position - window + 1 - first
        first += later * (later > 0)
    return first


first_key_jit = triton.jit(first_key)


@triton.jit
def capped(products, variant):
    if variant.softcap is not None:
        products = variant.softcap * _tanh(products * (1 / variant.softcap))
    return products


@triton.jit
def _tanh(x):
    if _COMPILED and target_info.cuda_capability_geq(8):
        return tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], x.dtype, True, 1)
    else:  # noqa: RET505
        # Near 0 the closed form cancels, and a large cap would magnify its error.
        return tl.where(x * x < 1 / 256, x - x * x * x * (1 / 3), 2 * tl.sigmoid(2 * x) - 1)


@triton.jit
def load_sinks(sinks, q_head, live):
    """In base 2. A row that is not `live` has none."""
    return tl.load(sinks + q_head, mask=live, other=float("-inf")) * _LOG2_E


@triton.jit
def absorb_sinks(sink, row_max, row_sum):
    """Returns the new row_max and row_sum, and the factor that rescales the sums of V.

    Sinks come after the keys, whose 16-bit weights would underflow beside a large one.
    """
    new_max = tl.maximum(row_max, sink)
    rescale = tl.exp2(row_max - new_max)
    return new_max, row_sum * rescale + tl.exp2(sink - new_max), rescale
