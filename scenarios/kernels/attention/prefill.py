"""Prefill: many query tokens a request, at the speed of the matrix units.

A tile's rows are (token, head) pairs of one KV head's query group. So short requests fill a tile
too, and the whole group shares each block of keys. The kernel here is the portable one.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..launch import Launch
from . import chips, prefill_hopper, schedule
from .cache import Cache, locate, offset
from .softmax import absorb, dot, score_scale
from .tasks import read_task


def plan(
    q: Tensor,  # [B,tokens,Hq,D]
    spans: tuple[tuple[int, int], ...],  # each request's first query token, and their number
    cache: Cache,
    out: Tensor,  # like q, less the batch dimension if its stride is 0
    causal: bool,
) -> Launch:
    chip = chips.chip_of(q.device)
    group = q.shape[2] // cache.heads
    if chip.hopper and prefill_hopper.serves(q, cache):
        kernel, config = prefill_hopper.attend, prefill_hopper.arguments(cache)
        tile_rows = block = prefill_hopper.TILE.value
        workers = chip.processors
    else:
        kernel, config = attend, _configure(chip, cache)
        tile_rows, block, workers = config["BLOCK_M"], config["BLOCK_N"], None
    tiles = schedule.prefill_tiles(
        spans,
        cache.lengths,
        causal,
        heads=cache.heads,
        group=group,
        tile_rows=tile_rows,
        block=block,
        cached_keys=chip.l2_bytes // 3 // (2 * cache.dim * q.element_size()),  # a third of L2
        workers=workers,
    )
    return Launch(
        kernel,
        (tiles.workers, 1, 1),
        q=q,
        out=out,
        q_strides=q.stride()[:3],
        out_strides=out.expand(q.shape).stride()[:3],
        tiles=torch.from_numpy(tiles.tasks).to(q.device),
        scale=score_scale(cache.dim),
        GROUP=group,
        **cache.arguments(),
        **config,
    )


def _configure(chip: chips.Chip, cache: Cache) -> dict[str, int]:
    roomy = chip.shared_bytes >= 200 << 10
    rows = 128 if roomy or cache.block_dim <= 128 else 64
    return {
        "BLOCK_M": rows,
        "BLOCK_N": 64 if roomy else min(64, 4096 // cache.block_dim),
        "num_warps": 8 if rows * cache.block_dim >= 128 * 128 else 4,
        "num_stages": 3 if roomy and cache.block_dim <= 128 else 2,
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
    GROUP: tl.constexpr,
    PAGE_SIZE: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
):
    tile = read_task(tiles, tl.program_id(0))
    request, head, first_row, first_token, rows, shift, key_count, _ = tile
    row = first_row + tl.arange(0, BLOCK_M)
    token, q_head = first_token + row // GROUP, head * GROUP + row % GROUP
    d = tl.arange(0, BLOCK_D)[None, :]
    q_mask = (row < rows)[:, None] & (d < DIM)
    q_rows = q + offset(q_strides, request, token, q_head)
    queries = tl.load(q_rows[:, None] + d, mask=q_mask, other=0.0)  # [M,D]
    last_key = tl.minimum(row // GROUP + shift, key_count - 1)  # [M]
    # Every row sees the keys before `edge`, so only the blocks from there on need a mask.
    edge = tl.minimum(first_row // GROUP + shift + 1, key_count) // BLOCK_N * BLOCK_N

    row_max = tl.full([BLOCK_M], float("-inf"), tl.float32)
    row_sum = tl.zeros([BLOCK_M], tl.float32)
    acc = tl.zeros([BLOCK_M, BLOCK_D], tl.float32)
    for masked in tl.static_range(2):
        for first in range(edge if masked else 0, key_count if masked else edge, BLOCK_N):
            position = first + tl.arange(0, BLOCK_N)
            live = position < key_count
            page, slot = locate(table, table_stride, request, position, live, PAGE_SIZE)
            mask = live[:, None] & (d < DIM) if masked else d < DIM
            k_rows = k + offset(k_strides, page, slot, head)
            v_rows = v + offset(v_strides, page, slot, head)
            keys = tl.load(k_rows[:, None] + d, mask=mask, other=0.0)  # [N,D]
            values = tl.load(v_rows[:, None] + d, mask=mask, other=0.0)
            scores = dot(queries, tl.trans(keys))
            if masked:
                scores = tl.where(position[None, :] <= last_key[:, None], scores, float("-inf"))
            row_max, row_sum, acc = absorb(scores, values, row_max, row_sum, acc, scale)

    acc *= (1 / row_sum)[:, None]
    out_rows = out + offset(out_strides, request, token, q_head)
    tl.store(out_rows[:, None] + d, acc.to(out.dtype.element_ty), mask=q_mask)
