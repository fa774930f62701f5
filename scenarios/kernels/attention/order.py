"""The schedule's first kernel: cut the queries into tiles, and put the tiles in order.

Long tiles go first, so that short ones fill the gaps at the end. That order holds within a section:
a run of KV heads whose keys fit in L2, so that the tiles that run together share them there.
Only the first section may be short, so that the last has enough short tiles to fill those gaps.

A request is flat if its tiles all cost about the same, as with few new tokens over many keys. It
needs no section: each head's tiles go side by side, so neighbouring workers read its keys together.
Flat requests follow the sections, the shortest first. The workers then stay level, and the longest
tiles are left for deal.py to split. Requests of one tile for each head, such as decodes, share no
keys. These singles come last, the longest first.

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
_FLAT = tl.constexpr(8)  # keys for each new token, from which a request is flat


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
    UNSCHEDULED: Any  # MLA's new tokens after the first, so that no cut falls among them


class _Request(NamedTuple):
    first_token: Any
    rows: Any
    length: Any
    shift: Any
    stripes: Any
    shared_blocks: Any  # the keys that each of its KV heads puts in a section; 0 if it is flat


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
    excess = 0  # of the work in sections over that of flat requests, singles apart
    for first in range(0, requests, STEP):
        other = _read_request(batch, first + tl.arange(0, STEP)[None, :], requests, max_tokens)
        is_before = stripes + tl.cumsum(other.stripes, 1) <= number
        request += _sum_where(is_before, 1)
        first_number += _sum_where(is_before, other.stripes)
        blocks_before += _sum_where(is_before, other.shared_blocks) * batch.HEADS
        stripes += tl.sum(other.stripes)
        blocks += tl.sum(other.shared_blocks) * batch.HEADS
        longest = tl.maximum(longest, tl.max(tl.where(other.stripes > 0, other.length, 0)))
        work = tl.where(other.stripes > 1, other.stripes * (other.length // batch.BLOCK_N), 0)
        excess += tl.sum(tl.where(other.shared_blocks > 0, work, -work))
    stripes = tl.where(stripes <= max_stripes, stripes, 0)  # only a falling q_indptr gives more
    sections = tl.cdiv(blocks, batch.SECTION)
    if tl.program_id(0) == 0:
        may_queue = (stripes > 0) & (sections > 1) & (excess >= 0)
        tl.store(tables.tile_count, stripes * batch.HEADS)
        tl.store(tables.may_queue, may_queue.to(tl.int32))
        tl.store(tables.most_cost, _cost(batch, longest))
    if tl.program_id(0) * STRIPES < stripes:
        own = _read_request(batch, request, requests, max_tokens)
        stripe = _Stripe(request, own, (number - first_number) * batch.BLOCK_M)
        head = tl.arange(0, triton.next_power_of_2(batch.HEADS))[None, :]
        rank = number * 0 + head
        is_flat = (own.stripes > 0) & (own.shared_blocks == 0)
        if tl.max(own.shared_blocks) > 0:
            origin = sections * batch.SECTION - blocks
            begins = origin, origin + blocks_before
            is_alone = tl.max(own.shared_blocks) * batch.HEADS == blocks  # in the sections
            others = tl.where(is_alone, 0, requests)
            rank = _rank_shared(batch, stripe, head, begins, others, max_tokens, STEP)
        if tl.max(is_flat.to(tl.int32)) > 0:
            flat_rank = _rank_flat(batch, stripe, head, requests, max_tokens, STEP)
            rank = tl.where(is_flat, flat_rank, rank)
        _write_tiles(tables, batch, stripe, head, rank, (number < stripes) & (head < batch.HEADS))


@triton.jit
def _rank_flat(batch, stripe, head, requests, max_tokens, STEP: tl.constexpr):
    """A flat request's tiles go by head, then by falling position."""
    own, before = stripe.own, stripe.request * 0
    for first in range(0, requests, STEP):
        index = first + tl.arange(0, STEP)[None, :]
        other = _read_request(batch, index, requests, max_tokens)
        wins_tie, shares_keys = index < stripe.request, other.stripes > 1
        is_shorter = other.shift < own.shift + wins_tie
        is_longer = other.shift + wins_tie > own.shift
        is_before = tl.where(own.stripes > 1, shares_keys & is_shorter, shares_keys | is_longer)
        before += _sum_where((other.shared_blocks > 0) | is_before, other.stripes)
    return before * batch.HEADS + head * own.stripes + _later_stripes(batch, stripe)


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
        blocks, stripes = other.shared_blocks, tl.where(other.shared_blocks > 0, other.stripes, 0)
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
    later_stripes = _later_stripes(batch, stripe)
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
    cost = _cost(batch, stop - start)
    tl.store(tables.costs + rank, cost, mask=wanted)
    tl.store(tables.sampled_costs + rank // batch.HEADS, cost, wanted & (rank % batch.HEADS == 0))


@triton.jit
def _read_request(batch, index, requests, max_tokens):
    """One that lacks the keys for its queries, or lies outside q, has no tiles."""
    live = index < requests
    first_token = tl.load(batch.q_indptr + index, mask=live, other=0)
    tokens = tl.load(batch.q_indptr + index + 1, mask=live, other=0) - first_token
    length = tl.load(batch.kv_lens + index, mask=live, other=0) - batch.UNSCHEDULED
    shift = length - tokens if batch.CAUSAL else length
    is_sound = (tokens > 0) & (shift >= 0) & (first_token >= 0)
    if batch.DECODES:
        is_sound &= tokens == 1
    rows = tl.where(is_sound & (tokens <= max_tokens - first_token), tokens * batch.GROUP, 0)
    stripes = tl.cdiv(rows, batch.BLOCK_M)
    blocks = tl.cdiv(length - first_key_jit(shift, batch.window, batch.chunk), batch.BLOCK_N)
    is_flat = (stripes <= 1) | (tokens * _FLAT <= length)
    return _Request(first_token, rows, length, shift, stripes, tl.where(is_flat, 0, blocks))


@triton.jit
def _later_stripes(batch, stripe):
    """Of the same request."""
    return stripe.own.stripes - 1 - stripe.first_row // batch.BLOCK_M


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
