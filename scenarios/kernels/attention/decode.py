"""The launches of decode: one query token a request, or a few.

A program serves one KV head's whole query group, so each key is read once. The batch's keys are
shared evenly among the programs, whatever the requests' lengths. The grid is (column, worker): a
column is a KV head, and all columns follow one schedule.
"""

import torch
import triton
from torch import Tensor

from ..launch import Launch
from . import chips, group, merge, softmax
from .cache import Cache, NewTokens
from .decode_schedule import decode_segments
from .hopper import decode as hopper
from .operands import operands_of, shape_of
from .plan import Plan
from .portable import decode as portable
from .variant import Variant


def plan(
    q: Tensor,  # [B,tokens*Hq,D]
    cache: Cache,
    lengths: tuple[int, ...],
    out: Tensor,  # contiguous, like q but Dv wide
    scale: float,
    variant: Variant,
    *,
    new: tuple[Tensor, Tensor] | None = None,  # K and V [B,tokens*Hkv,D] of the last tokens
    qv: Tensor | None = None,  # [B,tokens*Hq,Dv], with q's strides
    tokens: int = 1,  # several need a single KV head, and no variant
) -> Plan:
    chip = chips.chip_of(q.device)
    members = q.shape[1] // cache.heads
    most_rows = group.PRODUCT_ROWS.value * (1 if qv is None else 2)  # MLA's groups are far larger
    rows = min(max(4, triton.next_power_of_2(members)), most_rows)
    scale *= cache.k_scale
    columns = cache.heads * triton.cdiv(members, rows)
    # Many tiny requests are all latency, which more programs hide better than a pipeline does.
    are_tiny = max(lengths) <= 64 and columns * len(lengths) > chip.processors
    are_tiny &= cache.block_dim <= 128 and new is None
    plain = variant.is_plain and cache.is_plain and qv is None
    if chip.hopper and plain and hopper.serves(cache) and not are_tiny:
        path, kernel = "Hopper decode", hopper.attend
        block, config = hopper.tuning(cache, rows, max(lengths))
        programs, most_parts, slack = chip.processors, config["STEP"], 0.3
    else:
        path, kernel = "portable decode", portable.attend
        block, config = portable.tuning(chip, cache, rows)
        config |= {"kv_scales": (cache.k_scale, cache.v_scale)}
        config |= {"variant": variant.for_products(scale), "qv": qv, "TOKENS": tokens}
        programs = chip.processors * (16 if are_tiny else 8) // config["num_warps"]
        most_parts, slack = 4 * config["STEP"], 0.0
    # The schedule ends at a request's first new token, so that no cut falls among the new ones.
    schedule = decode_segments(
        tuple(length - tokens + 1 for length in lengths),
        max(1, programs // columns),
        block,
        variant.window,
        variant.chunk,
        slack,
    )
    shape = shape_of(cache, members, rows, block)
    results, merges = merge.plan(out, schedule, cache.heads, shape, most_parts)
    launch = Launch(
        kernel,
        (columns, schedule.workers, 1),
        q.device,
        segments=torch.tensor(schedule.segments, dtype=torch.int32, device=q.device),
        operands=operands_of(q, (q.stride(0), 0, q.stride(1)), cache),
        table_stride=cache.table_stride,
        new=new and NewTokens(*new, *(x.stride()[:2] for x in new)),
        results=results,
        scale=softmax.in_base_2(scale),
        shape=shape,
        **config,
    )
    return Plan([launch, *merges], out, path)
