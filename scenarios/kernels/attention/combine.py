"""Merge the parts of the tiles whose keys were split.

A tile's output is cut into pieces of 8 columns. It has a program for each of its parts, and each
takes an even share of the pieces. Up to a warp's threads share a piece, so that however many parts
there are, a thread loads a few of them at once and waits for memory only once.
"""

import triton
import triton.language as tl
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ..launch import Launch
from . import chips, group
from .operands import Shape
from .tasks import FIELDS, read_task
from .tiles import Results, close_softmax, result_rows

_THREADS = tl.constexpr(512)
_PIECE = tl.constexpr(8)  # columns
_DEPTH = tl.constexpr(5)  # the parts that a thread loads at once; a warp's make one for each SM


def launch(
    parts: Tensor, results: Results, shape: Shape, columns: int = 1, merged: int | None = None
) -> Launch:
    """`parts` is a table of tasks. A decode kernel itself joins up to `merged` parts."""
    chip = chips.chip_of(parts.device)
    return Launch(
        combine_hopper if chip.hopper else combine,
        (columns, parts.numel() // FIELDS.value, 1),
        parts.device,
        parts=parts,
        results=results,
        shape=shape,
        MERGED=merged,
        num_stages=1,
        num_warps=_THREADS.value // chip.warp_size,
        **{"launch_pdl": True, "maxnreg": 64} if chip.hopper else {},
    )


@triton.jit
def combine(parts, results, shape, MERGED: tl.constexpr):
    task = _read_part(parts, shape, MERGED)
    for power in tl.static_range(6):
        if _needs(task, 1 << power):
            piece, lane = tl.arange(0, _THREADS >> power), tl.arange(0, 1 << power)
            d = tl.arange(0, _PIECE)[None, None, :]
            _merge(task, results, shape, piece[:, None, None], lane[None, :, None], d)


@gluon.jit
def combine_hopper(parts, results, shape, MERGED: gl.constexpr):
    """The same with its layouts stated. Triton's own send each weight through shared memory."""
    task = _read_part(parts, shape, MERGED)
    # The attention kernel may still be running: so far only the schedule was read. Idle programs
    # make room at once, but one stays, so that this kernel cannot end before that one.
    if (task.parts > 1) | (gl.program_id(0) + gl.program_id(1) == 0):
        gdc_wait()
    gdc_launch_dependents()
    for power in gl.static_range(6):
        if _needs(task, 1 << power):
            piece = gl.arange(0, _THREADS >> power, _along(0, 1 << power))[:, None][:, :, None]
            lane = gl.arange(0, 1 << power, _along(1, 1 << power))[None, :][:, :, None]
            d = gl.arange(0, _PIECE, _along(2, 1 << power))[None, :][:, None, :]
            _merge(task, results, shape, piece, lane, d)


@gluon.constexpr_function
def _along(axis, lanes):
    """One axis of a block [pieces,lanes,columns], in which a piece stays within a warp."""
    warps = [_THREADS.value // 32, 1, 1]
    block = gl.BlockedLayout([1, 1, _PIECE.value], [32 // lanes, lanes, 1], warps, [2, 0, 1])
    return gl.SliceLayout(1 if axis == 0 else 0, gl.SliceLayout(1 if axis == 2 else 2, block))


@triton.jit
def _read_part(parts, shape, MERGED: tl.constexpr):
    task = read_task(parts, tl.program_id(1))
    if MERGED is None:
        return task
    else:  # noqa: RET505
        left_over = tl.where(task.parts > MERGED, task.parts, 0)
        return group.as_tile(task, tl.program_id(0) * tl.num_programs(1), left_over, shape)


@triton.jit
def _needs(task, LANES: tl.constexpr):
    """Whether LANES is the fewest threads, up to 32, that load all of a piece's parts at once."""
    FEWER: tl.constexpr = max(1, LANES // 2 * _DEPTH)
    return (task.parts > FEWER) & ((task.parts <= LANES * _DEPTH) | (LANES == 32))


@triton.jit
def _merge(task, results, shape, piece, lane, d):
    """`piece`, `lane` and `d` are the indices along the three axes."""
    IN_ROW: tl.constexpr = (shape.V_DIM + _PIECE - 1) // _PIECE
    pieces = tl.minimum(task.rows - task.first_row, shape.BLOCK_M) * IN_ROW
    each = tl.cdiv(pieces, task.parts)
    start = (task.part - task.first_part) * each
    stop = tl.minimum(start + each, pieces)
    for first in range(start, stop, piece.shape[0]):
        row, column = (first + piece) // IN_ROW, (first + piece) % IN_ROW * _PIECE + d
        live = first + piece < stop
        row_max, row_sum, acc = _sum_parts(task, results, shape, row, column, live, lane)
        top = tl.max(row_max, 1)[:, None, :]
        weight = tl.exp2(row_max - top)
        row_sum, acc = tl.sum(row_sum * weight, 1)[:, None, :], tl.sum(acc * weight, 1)[:, None, :]
        is_whole = task.parts > 0
        acc *= close_softmax(results, task, is_whole, row, live, top, row_sum, shape)
        target = results.out + result_rows(results, task, is_whole, row, shape) * shape.V_DIM
        tl.store(target + column, acc.to(target.dtype.element_ty), live & (column < shape.V_DIM))


@triton.jit
def _sum_parts(task, results, shape, row, column, live, lane):
    """The softmax's state over those parts that fall to each lane."""
    LANES: tl.constexpr = lane.shape[1]
    row_sum = ((row + lane) * 0).to(tl.float32)  # zeros, in the layout that the caller chose
    row_max, acc = row_sum - 1e30, row_sum + (column * 0).to(tl.float32)
    for first in range(0, task.parts, _DEPTH * LANES):
        lse, out, old_max = (), (), row_max
        for i in tl.static_range(_DEPTH):  # all loads are under way before any is used
            part = first + i * LANES + lane
            at, wanted = (task.first_part + part) * shape.BLOCK_M + row, live & (part < task.parts)
            lse += (tl.load(results.part_lse + at, wanted, float("-inf")),)  # type: ignore[assignment]
            source = results.part_out + (at * shape.V_DIM + column)
            out += (tl.load(source, wanted & (column < shape.V_DIM), 0.0),)  # type: ignore[assignment]
        for i in tl.static_range(_DEPTH):
            row_max = tl.maximum(row_max, lse[i])
        rescale = tl.exp2(old_max - row_max)
        acc, row_sum = acc * rescale, row_sum * rescale
        for i in tl.static_range(_DEPTH):
            weight = tl.exp2(lse[i] - row_max)
            acc, row_sum = acc + weight * out[i].to(tl.float32), row_sum + weight
    return row_max, row_sum, acc
