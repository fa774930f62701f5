"""Merge the parts of the tiles whose keys were split.

A tile has a program for each of its parts, and each program takes an even share of the rows. So
all programs read about as much: many rows of few parts, or few rows of many.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from .tasks import read_task
from .tiles import close_softmax, store_result

THREADS = 512
_ELEMENTS = tl.constexpr(32 * THREADS)  # read in one step


@triton.jit
def combine(parts, results, shape, DEPENDENT: tl.constexpr):
    task = read_task(parts, tl.program_id(0))
    if DEPENDENT:  # the attention kernel may still be running: so far only the schedule was read
        gdc_wait()
        gdc_launch_dependents()
    if task.parts > 8:
        _merge(task, results, shape, 16)
    elif task.parts > 4:
        _merge(task, results, shape, 8)
    elif task.parts > 2:
        _merge(task, results, shape, 4)
    elif task.parts > 1:
        _merge(task, results, shape, 2)


@triton.jit
def _merge(task, results, shape, PARTS: tl.constexpr):
    """Each thread sums over the parts by itself: Triton's sums across warps take far longer."""
    ROWS: tl.constexpr = max(1, min(shape.BLOCK_M, _ELEMENTS // shape.BLOCK_DV) // PARTS)
    tile_rows = tl.minimum(task.rows - task.first_row, shape.BLOCK_M)
    each = tl.cdiv(tile_rows, task.parts)
    start = (task.part - task.first_part) * each
    stop = tl.minimum(start + each, tile_rows)
    d = tl.arange(0, shape.BLOCK_DV)[None, :]
    for first_row in range(start, stop, ROWS):
        row = first_row + tl.arange(0, ROWS)
        live = row < stop
        row_max, row_sum = tl.full([ROWS], -1e30, tl.float32), tl.zeros([ROWS], tl.float32)
        acc = tl.zeros([ROWS, shape.BLOCK_DV], tl.float32)
        for first in range(0, task.parts, PARTS):
            at = (task.first_part + first) * shape.BLOCK_M + row
            first_lse = results.part_lse + at
            first_out = results.part_out + (at[:, None] * shape.V_DIM + d)
            lse, out, old_max = (), (), row_max
            for i in tl.static_range(PARTS):  # all loads are under way before any is used
                wanted = live & (first + i < task.parts)
                lse += (tl.load(first_lse + i * shape.BLOCK_M, wanted, float("-inf")),)  # type: ignore[assignment]
                source = first_out + i * shape.BLOCK_M * shape.V_DIM
                out += (tl.load(source, wanted[:, None] & (d < shape.V_DIM), 0.0),)  # type: ignore[assignment]
            for i in tl.static_range(PARTS):
                row_max = tl.maximum(row_max, lse[i])
            rescale = tl.exp2(old_max - row_max)
            acc, row_sum = acc * rescale[:, None], row_sum * rescale
            for i in tl.static_range(PARTS):
                weight = tl.exp2(lse[i] - row_max)
                acc, row_sum = acc + weight[:, None] * out[i].to(tl.float32), row_sum + weight
        is_whole = tl.full([], True, tl.int1)
        acc *= close_softmax(results, task, is_whole, row, live, row_max, row_sum, shape)[:, None]
        merged = acc.to(results.out.dtype.element_ty)
        store_result(results, task, is_whole, row, live, d, merged, shape)
