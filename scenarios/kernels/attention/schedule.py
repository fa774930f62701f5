"""A step's schedule: which worker takes which queries and keys. It is made on the device."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..launch import Launch
from . import chips, deal, order
from .config import Config
from .tasks import FIELDS, Tables


class Layout(NamedTuple):
    """What a schedule is made for. None of it changes from step to step."""

    max_tokens: int
    max_requests: int
    kv_heads: int
    group: int
    key_bytes: int  # of a token's K and V, in one head
    causal: int
    window: int  # 0 for none
    chunk: int


class Schedule(NamedTuple):
    buffer: Tensor  # int32
    layout: Layout
    config: Config

    @property
    def tables(self) -> Tables:
        return Tables(*self.buffer.split(list(_sizes(self.layout, self.config))))


def _sizes(layout: Layout, config: Config) -> Tables:
    tiles = layout.max_tokens * layout.group // config.block_m + layout.max_requests
    tiles = -(-tiles * layout.kv_heads // 4) * 4  # keeps every table aligned to 16 bytes
    tasks, fields = tiles + deal.SPARE_TASKS * config.workers, FIELDS.value
    return Tables(4, tiles, tiles * fields, tasks * fields, 2 * config.workers * fields)


def allocate(layout: Layout, config: Config, device: torch.device) -> Schedule:
    """All zeros, which is a schedule with no work in it."""
    buffer = torch.zeros(sum(_sizes(layout, config)), dtype=torch.int32, device=device)
    return Schedule(buffer, layout, config)


def launches(schedule: Schedule, q_indptr: Tensor, kv_lens: Tensor) -> list[Launch]:
    """Those that write the schedule for these lengths."""
    buffer, layout, config = schedule
    chip = chips.chip_of(buffer.device)
    cached_keys = chip.l2_bytes // 3 // layout.key_bytes  # a third of L2
    fixed = bool(layout.causal), layout.kv_heads, layout.group, config.block_m, config.block_n
    batch = order.Batch(
        q_indptr,
        kv_lens,
        layout.window or None,
        layout.chunk or None,
        *map(tl.constexpr, (*fixed, max(1, cached_keys // config.block_n), chip.hopper)),
    )
    sharing = config.workers, config.block_m, config.block_n, config.shortest_split, chip.hopper
    step = 16 if layout.max_requests <= 16 else 256
    tables = schedule.tables
    max_tiles = len(tables.costs)
    return [
        Launch(
            order.order_tiles,
            (triton.cdiv(max_tiles, order.PAIRS // step), 1, 1),
            buffer.device,
            tables=tables,
            batch=batch,
            requests=len(kv_lens),
            max_tokens=layout.max_tokens,
            max_tiles=max_tiles,
            TILES=order.PAIRS // step,
            STEP=step,
            num_warps=8,
        ),
        Launch(
            deal.deal_tiles,
            (config.workers, 1, 1),
            buffer.device,
            tables=tables,
            sharing=deal.Sharing(*map(tl.constexpr, sharing)),
            num_warps=8,
            **{"launch_pdl": True} if chip.hopper else {},
        ),
    ]
