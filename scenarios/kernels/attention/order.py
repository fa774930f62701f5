"""The schedule's first kernel: cut the queries into tiles, and put the tiles in order.

Long tiles go first, so that short ones fill the gaps at the end. That order holds within a section:
a run of KV heads whose keys fit in L2, so that the tiles that run together share them there.
Only the first section may be short, so that the last has enough short tiles to fill those gaps.
Requests of one tile for each head, such as decodes, share no keys. These singles come last.

Nothing is sorted by moving it. A stripe is the same rows of a request in all its KV heads, which
make a tile each. It counts the tiles that go before its own, request by request.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents

from .tasks import Task, write_task
from .tile_queue import QUEUED
from .variant import first_key_jit

PAIRS = 256  # of a stripe and a request, or a head, that a program holds at once


class Batch(NamedTuple):
    q_indptr: Any
    kv_lens: Any
    window: Any
    chunk: Any
    # These are constexprs.
    CAUSAL: Any
    HEADS: Any  # of K and V
    GROUP: Any
    BLOCK_M: Any
    BLOCK_N: Any
    SECTION: Any  # in blocks of keys
    TASK_COST: Any  # starting a task takes as long as this many keys
    DECODES: Any  # whether a request of several tokens is padding


class _Request(NamedTuple):
    first_token: Any
    rows: Any
    length: Any
    shift: Any
    stripes: Any
    shared_blocks: Any  # the keys of a KV head that its tiles share


class _Stripe(NamedTuple):
    request: Any
    own: Any  # its _Request
    first_row: Any


@triton.jit(do_not_specialize=["requests", "max_tokens", "max_stripes"])
def order_tiles(
    tables,
    batch,
    requests,
    max_tokens,
    max_stripes,
    STRIPES: tl.constexpr,
    STEP: tl.constexpr,
    PDL: tl.constexpr,
):
    """Stripes are numbered by request, then by row. A program takes STRIPES of them.

    It compares those with STEP requests at a time.
    """
    if PDL:
        gdc_launch_dependents()
    number = tl.program_id(0) * STRIPES + tl.arange(0, STRIPES)[:, None]
    request, first_number, blocks_before = number * 0, number * 0, number * 0
    stripes, blocks, longest = 0, 0, 0
    for first in range(0, requests, STEP):
        other = _read_request(batch, first + tl.arange(0, STEP)[None, :], requests, max_tokens)
        is_before = stripes + tl.cumsum(other.stripes, 1) <= number
        request += _sum_where(is_before, 1)
        first_number += _sum_where(is_before, other.stripes)
        blocks_before += _sum_where(is_before, other.shared_blocks) * batch.HEADS
        stripes += tl.sum(other.stripes)
        blocks += tl.sum(other.shared_blocks) * batch.HEADS
        longest = tl.maximum(longest, tl.max(tl.where(other.stripes > 0, other.length, 0)))
    stripes = tl.where(stripes <= max_stripes, stripes, 0)  # only a falling q_indptr gives more
    sections = tl.cdiv(blocks, batch.SECTION)
    if tl.program_id(0) == 0:
        tl.store(tables.tile_count, stripes * batch.HEADS)
        tl.store(tables.section_count, tl.where(stripes > 0, sections, 0))
        tl.store(tables.most_cost, _cost(batch, longest))
    if tl.program_id(0) * STRIPES < stripes:
        own = _read_request(batch, request, requests, max_tokens)
        stripe = _Stripe(request, own, (number - first_number) * batch.BLOCK_M)
        head = tl.arange(0, triton.next_power_of_2(batch.HEADS))[None, :]
        rank = number * 0 + head
        if tl.max(own.stripes) > 1:
            origin = sections * batch.SECTION - blocks
            begins = origin, origin + blocks_before
            rank = _rank_shared(batch, stripe, head, begins, requests, max_tokens, STEP)
        if tl.max((own.stripes == 1).to(tl.int32)) > 0:
            before = _stripes_before_single(batch, stripe, requests, max_tokens, STEP)
            rank = tl.where(own.stripes == 1, before * batch.HEADS + head, rank)
        _write_tiles(tables, batch, stripe, head, rank, (number < stripes) & (head < batch.HEADS))


@triton.jit
def _stripes_before_single(batch, stripe, requests, max_tokens, STEP: tl.constexpr):
    """All the stripes that share their keys, and the longer singles."""
    before = stripe.request * 0
    for first in range(0, requests, STEP):
        index = first + tl.arange(0, STEP)[None, :]
        other = _read_request(batch, index, requests, max_tokens)
        is_longer = other.shift + (index < stripe.request) > stripe.own.shift
        before += _sum_where((other.stripes > 1) | is_longer, other.stripes)
    return before


@triton.jit
def _rank_shared(batch, stripe, head, begins, requests, max_tokens, STEP: tl.constexpr):
    """In a section, tiles go by falling position, then by request, then by head.

    The shared blocks of all KV heads lie end to end, and a head is in the section that it starts
    in. `begins` says where those of the batch begin, and those of this request. Lower requests can
    only be in the section of its first head, and higher ones in that of its last.
    """
    line, begin = begins
    own = stripe.own
    low = _section_start(batch, begin)
    high = _section_start(batch, begin + (batch.HEADS - 1) * own.shared_blocks) + batch.SECTION
    position = own.shift * batch.GROUP + stripe.first_row
    # The tiles of lower requests, those of them that go after this stripe's in its first section,
    # and those of higher requests that go before in its last.
    lower, lower_after, higher_before = position * 0, position * 0, position * 0
    for first in range(0, requests, STEP):
        index = first + tl.arange(0, STEP)[None, :]
        other = _read_request(batch, index, requests, max_tokens)
        blocks, stripes = other.shared_blocks, tl.where(other.stripes > 1, other.stripes, 0)
        other_begin = line + (tl.cumsum(blocks, 1) - blocks) * batch.HEADS
        line += tl.sum(blocks) * batch.HEADS
        is_lower = index < stripe.request
        heads = _heads_before(batch, tl.where(is_lower, low, high), other_begin, blocks)
        ahead = position - is_lower.to(tl.int32) - other.shift * batch.GROUP
        after = tl.minimum(tl.maximum(ahead + batch.BLOCK_M, 0) // batch.BLOCK_M, stripes)
        lower += _sum_where(is_lower, stripes) * batch.HEADS
        lower_after += _sum_where(is_lower, (batch.HEADS - heads) * after)
        higher_before += _sum_where(index > stripe.request, heads * (stripes - after))

    # This request's heads in earlier sections, and those up to the end of each head's own.
    section = _section_start(batch, begin + head * own.shared_blocks)
    earlier = _heads_before(batch, section, begin, own.shared_blocks)
    through = _heads_before(batch, section + batch.SECTION, begin, own.shared_blocks)
    later_stripes = own.stripes - 1 - stripe.first_row // batch.BLOCK_M
    rank = lower + earlier * own.stripes + (through - earlier) * later_stripes + head - earlier
    rank -= tl.where(earlier == 0, lower_after, 0)
    return rank + tl.where(through == batch.HEADS, higher_before, 0)


@triton.jit
def _write_tiles(tables, batch, stripe, head, rank, wanted):
    request, own, first_row = stripe
    last_token = (tl.minimum(first_row + batch.BLOCK_M, own.rows) - 1) // batch.GROUP
    start = first_key_jit(first_row // batch.GROUP + own.shift, batch.window, batch.chunk)
    stop = tl.minimum(last_token + own.shift + 1, own.length)
    tile = Task(
        request,
        head,
        first_row,
        own.rows,
        own.first_token,
        own.shift,
        start,
        stop,
        rotation=0,
        parts=1,
        first_part=0,
        part=0,
        following=QUEUED,
    )
    write_task(tables.tiles, rank, tile, wanted)
    tl.store(tables.costs + rank, _cost(batch, stop - start), mask=wanted)


@triton.jit
def _read_request(batch, index, requests, max_tokens):
    """One that lacks the keys for its queries, or lies outside q, has no tiles."""
    live = index < requests
    first_token = tl.load(batch.q_indptr + index, mask=live, other=0)
    tokens = tl.load(batch.q_indptr + index + 1, mask=live, other=0) - first_token
    length = tl.load(batch.kv_lens + index, mask=live, other=0)
    shift = length - tokens if batch.CAUSAL else length
    is_sound = (tokens > 0) & (shift >= 0) & (first_token >= 0)
    if batch.DECODES:
        is_sound &= tokens == 1
    rows = tl.where(is_sound & (tokens <= max_tokens - first_token), tokens * batch.GROUP, 0)
    stripes = tl.cdiv(rows, batch.BLOCK_M)
    blocks = tl.cdiv(length - first_key_jit(shift, batch.window, batch.chunk), batch.BLOCK_N)
    return _Request(first_token, rows, length, shift, stripes, tl.where(stripes > 1, blocks, 0))


@triton.jit
def _cost(batch, keys):
    return tl.cdiv(keys, batch.BLOCK_N) * batch.BLOCK_N + batch.TASK_COST


@triton.jit
def _section_start(batch, block):
    return block // batch.SECTION * batch.SECTION


@triton.jit
def _heads_before(batch, bound, begin, blocks):
    """How many of a request's heads, each of `blocks`, start before `bound`."""
    if batch.HEADS == 1:  # spares the division
        return (begin < bound).to(tl.int32)
    else:  # noqa: RET505
        ahead, each = tl.maximum(bound - begin, 0), tl.maximum(blocks, 1)
        heads = tl.cdiv(ahead.to(tl.uint32), each.to(tl.uint32))  # in fewer instructions
        return tl.minimum(heads.to(tl.int32), batch.HEADS)


@triton.jit
def _sum_where(wanted, values):
    return tl.sum(tl.where(wanted, values, 0), 1, keep_dims=True)
