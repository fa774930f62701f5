"""Scaling new tokens, rounding them to fp8 and storing them in a paged cache, in one launch."""

from collections.abc import Callable, Sequence
from functools import partial

import triton
import triton.language as tl
from torch import Tensor

BLOCK = 1024
FP8_MAX = tl.constexpr(448.0)


def appender(
    slots: Tensor, new: Sequence[Tensor], caches: Sequence[Tensor], scales: Sequence[float]
) -> Callable[[], object]:
    """Token t of each of `new` goes to `slots[t]` of its cache, which is contiguous."""
    rows = tuple(x.view(len(slots), -1) for x in new)
    widths, strides = tuple(x.shape[1] for x in rows), tuple(x.stride(0) for x in rows)
    kernel = _append[len(slots), triton.cdiv(max(widths), BLOCK)]
    return partial(kernel, slots, rows, strides, tuple(caches), widths, tuple(scales), BLOCK)


@triton.jit
def _append(slots, new, strides, caches, widths, scales, BLOCK: tl.constexpr):
    token = tl.program_id(0).to(tl.int64)
    lanes = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    slot = tl.load(slots + token)
    for i in tl.static_range(len(new)):
        live = lanes < widths[i]
        values = tl.load(new[i] + token * strides[i] + lanes, mask=live).to(tl.float32)
        values = tl.clamp(values / scales[i], -FP8_MAX, FP8_MAX)
        tl.store(caches[i] + slot * widths[i] + lanes, values.to(tl.float8e4nv), mask=live)
