"""A step's schedule: which worker takes which queries and keys. It is made on the device."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..launch import Launch
from . import chips, deal, group, order
from .config import Config
from .tasks import FIELDS, Tables, Task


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
    decodes: int  # 1 for the decode kernels, 0 for those on tiles
    mla_tokens: int = 0  # of each request; 0 unless this is MLA
    wide_k: int = 0  # 1 for a K of over 128 and a V of 128, as in MLA's prefill


class Schedule(NamedTuple):
    buffer: Tensor  # int32
    layout: Layout
    config: Config

    @property
    def tables(self) -> Tables:
        return Tables(*self.buffer.split(list(_sizes(self.layout, self.config))))

    def most_parts(self, keys: int) -> int:
        """The most parts into which a tile of up to `keys` can be split, whatever the lengths."""
        _, members, rows = _tiling(self.layout, self.config)
        later_tokens = -(-(rows - 1) // members)  # of a tile, after its first
        for seen in filter(None, (self.layout.window, self.layout.chunk)):
            keys = min(keys, seen + later_tokens)
        blocks = -(-keys // self.config.block_n)
        shortest = -(-self.config.shortest_split // self.config.block_n)  # of the first and last
        return max(1, min(self.config.workers, blocks - 2 * (shortest - 1)))

    def most_parts_now(self) -> int:
        """The most parts into which this step splits a tile. This waits for the device."""
        return int(Task(*self.tables.parts.view(-1, FIELDS.value).T).parts.max())


def _tiling(layout: Layout, config: Config) -> tuple[int, int, int]:
    """The KV heads, the group and the rows of a tile. All columns of a decode share their tasks."""
    return (1, 1, 1) if layout.decodes else (layout.kv_heads, layout.group, config.block_m)


def _sizes(layout: Layout, config: Config) -> Tables:
    heads, members, rows = _tiling(layout, config)
    stripes = layout.max_requests + (0 if layout.decodes else layout.max_tokens * members // rows)
    tiles = _aligned(stripes * heads)
    tasks, parts = tiles + deal.SPARE_TASKS * config.workers, 2 * config.workers
    columns = group.columns(layout.kv_heads, layout.group, config.block_m) if layout.decodes else 0
    return Tables(
        tile_count=4,
        may_queue=4,
        most_cost=4,
        queue=4,
        costs=tiles,
        sampled_costs=_aligned(tiles // heads),
        tasks=tasks * FIELDS.value,
        tiles=tiles * FIELDS.value,
        parts=parts * FIELDS.value,
        arrivals=parts * columns,
    )


def _aligned(entries: int) -> int:
    """Rounded up to 16 bytes."""
    return -(-entries // 4) * 4


def allocate(layout: Layout, config: Config, device: torch.device) -> Schedule:
    """All zeros, which is a schedule with no work in it."""
    buffer = torch.zeros(sum(_sizes(layout, config)), dtype=torch.int32, device=device)
    return Schedule(buffer, layout, config)


def launches(schedule: Schedule, q_indptr: Tensor, kv_lens: Tensor) -> list[Launch]:
    """Those that write the schedule for these lengths."""
    buffer, layout, config = schedule
    chip, decodes = chips.chip_of(buffer.device), bool(layout.decodes)
    heads, members, rows = _tiling(layout, config)
    cached_keys = chip.l2_bytes // 3 // layout.key_bytes  # a third of L2
    batch = order.Batch(
        q_indptr,
        kv_lens,
        layout.window or None,
        layout.chunk or None,
        **_constexprs(
            CAUSAL=bool(layout.causal),
            HEADS=heads,
            GROUP=members,
            BLOCK_M=rows,
            BLOCK_N=config.block_n,
            SECTION=1 if decodes else max(1, cached_keys // config.block_n),
            TASK_COST=32 if decodes else 144,
            DECODES=decodes,
            UNSCHEDULED=max(0, layout.mla_tokens - 1),
        ),
    )
    # A worker may go as far over its share as a merge would cost. These were found by trial.
    overload = 192 if decodes else 640 if layout.wide_k and config.hopper else 320
    sharing = _constexprs(
        WORKERS=config.workers,
        BLOCK_M=rows,
        BLOCK_N=config.block_n,
        SHORTEST_SPLIT=config.shortest_split,
        OVERLOAD=overload,
        SLACK=30 if decodes and config.hopper else 0,
        SHORTEST_QUEUED=0 if decodes else 320 if config.hopper else 1024,
    )
    tables = schedule.tables
    max_stripes = len(tables.costs) // heads
    # A program is quickest with one stripe. It takes several only if there are many to order.
    step = 16 if layout.max_requests <= 16 and max_stripes > 4 * chip.processors else order.PAIRS
    each = max(1, order.PAIRS // max(step, triton.next_power_of_2(heads)))
    return [
        Launch(
            order.order_tiles,
            (triton.cdiv(max_stripes, each), 1, 1),
            buffer.device,
            tables=tables,
            batch=batch,
            requests=len(kv_lens),
            max_tokens=layout.max_tokens,
            max_stripes=max_stripes,
            STRIPES=each,
            STEP=step,
            PDL=chip.hopper,
            num_warps=1,  # so that its many sums need no barrier
        ),
        Launch(
            deal.deal_tiles,
            (config.workers, 1, 1),
            buffer.device,
            tables=tables,
            first_tile=len(tables.tasks) // FIELDS.value,
            heads=heads,
            sharing=deal.Sharing(**sharing),
            PDL=chip.hopper,
            num_warps=8,
            **{"launch_pdl": True} if chip.hopper else {},
        ),
        *([Launch(flush, (1, 1, 1), buffer.device)] if decodes and config.hopper else []),
    ]


@triton.jit
def flush():
    """The Hopper decode kernel reads its first task while the kernel before it may still run.

    That is never `deal_tiles`, as this ordinary launch comes between, and waits for its writes.
    """


def _constexprs(**values: int) -> dict[str, Any]:
    return {name: tl.constexpr(value) for name, value in values.items()}
