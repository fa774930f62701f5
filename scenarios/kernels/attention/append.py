"""Store a step's new keys and values in a paged cache. A program takes the tokens of one tile."""

import triton
import triton.language as tl
from torch import Tensor

from ..launch import Launch
from .cache import Cache, load_rows, locate, offset, store_rows
from .operands import shape_of
from .schedule import Schedule
from .tasks import read_task

_TOKENS = tl.constexpr(16)  # stored in one step


def launch(new: tuple[Tensor, Tensor], cache: Cache, step: Schedule) -> Launch:
    """`new` is K and V, each [tokens,Hkv,D]."""
    tables = step.tables
    return Launch(
        append,
        (len(tables.costs), 1, 1),
        cache.k.device,
        tables=tables,
        new=new,
        new_strides=tuple((0, *x.stride()[:2]) for x in new),
        caches=(cache.k, cache.v),
        strides=(cache.k.stride()[:3], cache.v.stride()[:3]),
        scales=(cache.k_scale, cache.v_scale),
        table=cache.page_table,
        table_stride=cache.table_stride,
        shape=shape_of(cache, step.layout.group, step.config.block_m, 0),
    )


@triton.jit(do_not_specialize=["table_stride"])
def append(tables, new, new_strides, caches, strides, scales, table, table_stride, shape):
    tile = read_task(tables.tiles, tl.program_id(0))
    if tl.program_id(0) < tl.load(tables.tile_count):
        # A token belongs to the tile that has its first row.
        stop = tl.cdiv(tl.minimum(tile.first_row + shape.BLOCK_M, tile.rows), shape.GROUP)
        for first in range(tl.cdiv(tile.first_row, shape.GROUP), stop, _TOKENS):
            token = tl.minimum(first + tl.arange(0, _TOKENS), stop - 1)
            page, slot = locate(
                table, table_stride, tile.request, tile.shift + token, True, shape.PAGE_SIZE
            )
            for i in tl.static_range(2):
                source = offset(new_strides[i], tile.request, tile.first_token + token, tile.head)
                target = offset(strides[i], page, slot, tile.head)
                _copy(new[i], source, caches[i], target, scales[i], shape.V_DIM if i else shape.DIM)


@triton.jit
def _copy(new, source, cache, target, scale, DIM: tl.constexpr):
    rows = load_rows(new, source, True, DIM, triton.next_power_of_2(DIM), new.dtype.element_ty)
    store_rows(cache, target, rows, scale, DIM)
