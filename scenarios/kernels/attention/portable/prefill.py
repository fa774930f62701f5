"""Attention on tiles of queries in plain Triton: for prompts, chunks, and any batch that holds one.

A tile's rows are (token, head) pairs of one KV head's query group. So short requests fill a tile
too, and the whole group shares each block of keys.
"""

import triton
import triton.language as tl

from .. import softmax
from ..cache import load_rows, offset
from ..operands import load_block
from ..softmax import absorb, dot
from ..tasks import first_task, read_task
from ..tile_queue import QUEUED, pop
from ..tiles import close_softmax, has_row, query_of, store_result
from ..variant import capped, first_key_jit


@triton.jit(do_not_specialize=["table_stride"])
def attend(tasks, queue, operands, table_stride, results, scale, v_scale, variant, shape):
    LOCAL: tl.constexpr = variant.window is not None or variant.chunk is not None
    dtype: tl.constexpr = operands.q.dtype.element_ty
    row = tl.arange(0, shape.BLOCK_M)
    index = first_task(tasks, tl.program_id(0))
    while index >= 0:
        task = read_task(tasks, index)
        token, q_head = query_of(task, row, shape)
        q_rows = offset(operands.q_strides, task.request, token, q_head)
        live = has_row(task, row)
        queries = load_rows(operands.q, q_rows, live[:, None], shape.DIM, shape.BLOCK_D, dtype)
        position = ((task.first_row + row) // shape.GROUP + task.shift)[:, None]
        first_key = first_key_jit(position, variant.window, variant.chunk)
        last_key = tl.minimum(position, task.stop - 1)
        bounds = _bounds(task, variant, shape)

        row_max, row_sum, acc = softmax.empty(shape.BLOCK_M, shape.BLOCK_DV)
        for run in tl.static_range(0 if LOCAL else 1, 3):  # only the middle run needs no mask
            for first in range(bounds[run], bounds[run + 1], shape.BLOCK_N):
                key = first + tl.arange(0, shape.BLOCK_N)
                present = None if run == 1 else key < task.stop
                keys, values = load_block(
                    operands, table_stride, task.request, task.head, key, present, shape
                )
                scores = capped(dot(queries, tl.trans(keys)), variant)
                if run != 1:
                    seen = key[None, :] <= last_key
                    if run == 0:
                        seen &= key[None, :] >= first_key
                    scores = tl.where(seen, scores, float("-inf"))
                row_max, row_sum, acc = absorb(scores, values, row_max, row_sum, acc, scale)

        is_whole, d = task.parts == 1, tl.arange(0, shape.BLOCK_DV)[None, :]
        factor = close_softmax(results, task, is_whole, row, live, row_max, row_sum, shape)
        acc *= (v_scale * factor)[:, None]
        store_result(results, task, is_whole, row, live, d, acc.to(dtype), shape)
        index = pop(queue) if task.following == QUEUED else task.following


@triton.jit
def _bounds(task, variant, shape):
    """Cut a task's keys into three runs of blocks.

    The first run has keys too early for some rows, the last has keys too late, and the middle none.
    """
    top = task.first_row // shape.GROUP + task.shift  # the positions of the first and last rows
    bottom = (tl.minimum(task.first_row + shape.BLOCK_M, task.rows) - 1) // shape.GROUP + task.shift
    early = tl.minimum(first_key_jit(bottom, variant.window, variant.chunk), task.stop) - task.start
    clear = task.start + tl.cdiv(tl.maximum(early, 0), shape.BLOCK_N) * shape.BLOCK_N
    seen_by_all = tl.maximum(tl.minimum(top + 1, task.stop) - task.start, 0)
    edge = task.start + seen_by_all // shape.BLOCK_N * shape.BLOCK_N
    return task.start, clear, tl.maximum(clear, edge), task.stop
