"""Attention for inference: decode and prefill, over dense tensors or a paged cache.

ops.py has the calls for a server, whose lengths change at every step, and plans.py those for
fixed inputs.

variant.py defines `window`, `chunk`, `softcap` and `sinks`. `scale` multiplies q.k, and is
`D ** -0.5` by default. A paged cache may be float8_e4m3fn, holding K / k_scale and V / v_scale.
"""

from ..launch import INTERPRETED
from . import append, combine, deal, hopper, order, portable, schedule
from .for_transformers import register_with_transformers
from .ops import mla_attention, new_mla_schedule, new_schedule, paged_attention, update_schedule
from .plans import plan_decode, plan_mla_decode, plan_paged_decode, plan_paged_prefill, plan_prefill

__all__ = [
    "mla_attention",
    "new_mla_schedule",
    "new_schedule",
    "paged_attention",
    "plan_decode",
    "plan_mla_decode",
    "plan_paged_decode",
    "plan_paged_prefill",
    "plan_prefill",
    "register_with_transformers",
    "update_schedule",
]

# Triton's hash of a kernel depends on which of its helpers were hashed before. Fix the order, or a
# process that runs the kernels in another order misses the cache on disk and compiles them again.
if not INTERPRETED:
    for _kernel in (
        *(portable.decode.attend, portable.prefill.attend),
        *(hopper.decode.attend, hopper.mla.attend, hopper.prefill.attend),
        *(order.order_tiles, deal.deal_tiles, schedule.flush, append.append),
        *(combine.combine, combine.combine_hopper),
    ):
        _ = _kernel.cache_key
