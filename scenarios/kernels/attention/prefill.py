"""Prefill: many query tokens a request, at the speed of the matrix units.

A tile's rows are (token, head) pairs of one KV head's query group. So short requests fill a tile
too, and the whole group shares each block of keys. The kernel here is the portable one.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..launch import Launch
from . import chips, prefill_hopper, schedule, softmax
from .cache import Cache, load_rows, locate, offset
from .softmax import absorb, dot
from .tasks import read_task
from .variant import Variant, absorb_sinks, capped, first_key_jit


def plan(
    q: Tensor,  # [B,tokens,Hq,D]
    spans: tuple[tuple[int, int], ...],  # each request's first query token, and their number
    cache: Cache,
    out: Tensor,  # like q but Dv wide, less the batch dimension if its stride is 0
    causal: bool,
    scale: float,
    variant: Variant,
) -> Launch:
    chip = chips.chip_of(q.device)
    group = q.shape[2] // cache.heads
    scale *= cache.k_scale
    if chip.hopper and variant.is_plain and cache.is_plain and prefill_hopper.serves(q, cache):
        kernel, config = prefill_hopper.attend, prefill_hopper.arguments(cache)
        tile_rows = block = prefill_hopper.TILE.value
        workers = chip.processors
    else:
        kernel, config = attend, _arguments(chip, cache)
        config["variant"] = variant.for_products(scale)
        tile_rows, block, workers = config["BLOCK_M"], config["BLOCK_N"], None
    key_bytes = (cache.dim + cache.v_dim) * cache.k.element_size()
    tiles = schedule.prefill_tiles(
        spans,
        cache.lengths,
        causal,
        heads=cache.heads,
        group=group,
        tile_rows=tile_rows,
        block=block,
        cached_keys=chip.l2_bytes // 3 // key_bytes,  # a third of L2
        workers=workers,
        window=variant.window,
        chunk=variant.chunk,
    )
    return Launch(
        kernel,
        (tiles.workers, 1, 1),
        q=q,
        out=out,
        q_strides=q.stride()[:3],
        out_strides=out.expand(*q.shape[:3], -1).stride()[:3],
        tiles=torch.from_numpy(tiles.tasks).to(q.device),
        scale=softmax.in_base_2(scale),
        GROUP=group,
        **cache.arguments(),
        **config,
    )


def _arguments(chip: chips.Chip, cache: Cache) -> dict[str, Any]:
    """What the portable kernel takes beyond the arguments that all do."""
    roomy, width = chip.shared_bytes >= 200 << 10, max(cache.block_dim, cache.block_v_dim)
    rows = 128 if roomy or width <= 128 else 64
    return {
        "v_scale": cache.v_scale,
        "V_DIM": cache.v_dim,
        "BLOCK_DV": cache.block_v_dim,
        "BLOCK_M": rows,
        "BLOCK_N": 64 if roomy else min(64, 4096 // width),
        "num_warps": 8 if rows * width >= 128 * 128 else 4,
        "num_stages": 3 if roomy and width <= 128 else 2,
    }


@triton.jit(do_not_specialize=["table_stride"])
def attend(
    q,
    k,
    v,
    table,
    out,
    tiles,
    q_strides,
    k_strides,
    v_strides,
    out_strides,
    table_stride,
    scale,
    v_scale,
    variant,
    GROUP: tl.constexpr,
    PAGE_SIZE: tl.constexpr,
    DIM: tl.constexpr,
    V_DIM: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_DV: tl.constexpr,
):
    LOCAL: tl.constexpr = variant.window is not None or variant.chunk is not None
    dtype: tl.constexpr = q.dtype.element_ty
    tile = read_task(tiles, tl.program_id(0))
    request, head, first_row, first_token, rows, shift, key_count, _ = tile
    row = first_row + tl.arange(0, BLOCK_M)
    token, q_head = first_token + row // GROUP, head * GROUP + row % GROUP
    q_rows = offset(q_strides, request, token, q_head)
    queries = load_rows(q, q_rows, (row < rows)[:, None], DIM, BLOCK_D, dtype)
    last_key = tl.minimum(row // GROUP + shift, key_count - 1)[:, None]
    first_key = first_key_jit(last_key, variant.window, variant.chunk)
    bounds = _bounds(first_row // GROUP + shift, key_count, variant, BLOCK_N)

    row_max, row_sum, acc = softmax.empty(BLOCK_M, BLOCK_DV)
    for run in tl.static_range(0 if LOCAL else 1, 3):  # only the middle run needs no mask
        for first in range(bounds[run], bounds[run + 1], BLOCK_N):
            position = first + tl.arange(0, BLOCK_N)
            live = position < key_count
            page, slot = locate(table, table_stride, request, position, live, PAGE_SIZE)
            wanted = True if run == 1 else live[:, None]
            k_rows = offset(k_strides, page, slot, head)
            v_rows = offset(v_strides, page, slot, head)
            keys = load_rows(k, k_rows, wanted, DIM, BLOCK_D, dtype)
            values = load_rows(v, v_rows, wanted, V_DIM, BLOCK_DV, dtype)
            scores = capped(dot(queries, tl.trans(keys)), variant)
            if run != 1:
                seen = position[None, :] <= last_key
                if run == 0:
                    seen &= position[None, :] >= first_key
                scores = tl.where(seen, scores, float("-inf"))
            row_max, row_sum, acc = absorb(scores, values, row_max, row_sum, acc, scale)

    row_max, row_sum, acc = absorb_sinks(variant, q_head, row < rows, row_max, row_sum, acc)
    acc *= (v_scale / row_sum)[:, None]
    out_rows, d = out + offset(out_strides, request, token, q_head), tl.arange(0, BLOCK_DV)[None, :]
    tl.store(out_rows[:, None] + d, acc.to(dtype), mask=(row < rows)[:, None] & (d < V_DIM))


@triton.jit
def _bounds(top, key_count, variant, BLOCK_N: tl.constexpr):
    """Cut the keys that a tile sees into three runs of blocks. Its first row sees those to `top`.

    The first run has keys too early for some rows, the last has keys too late, and the middle none.
    """
    start = first_key_jit(top, variant.window, variant.chunk)
    early = first_key_jit(key_count - 1, variant.window, variant.chunk) - start
    clear = start + tl.cdiv(early, BLOCK_N) * BLOCK_N
    edge = start + (tl.minimum(top + 1, key_count) - start) // BLOCK_N * BLOCK_N
    return start, clear, tl.maximum(clear, edge), key_count
