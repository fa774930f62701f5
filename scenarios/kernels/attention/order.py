"""The schedule's first kernel: cut the queries into tiles, and put the tiles in order.

Long tiles go first, so that short ones fill the gaps at the end. That order holds within a section:
a run of KV heads whose keys fit in L2, so that the tiles that run together share them there.
Only the first section may be short, so that the last has enough short tiles to fill those gaps.
Requests of one tile for each head, such as decodes, share no keys. These singles come last.

Nothing is sorted by moving it. Each tile counts the tiles that go before it, request by request.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .tasks import write_task
from .tile_queue import QUEUED
from .variant import first_key_jit

PAIRS = 2048  # of a tile and a request, which a program compares in one step
SINGLES = tl.constexpr(8)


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
    tiles: Any  # for each KV head
    shared_blocks: Any  # the keys of a KV head that its tiles share


@triton.jit(do_not_specialize=["requests", "max_tokens", "max_tiles"])
def order_tiles(
    tables, batch, requests, max_tokens, max_tiles, TILES: tl.constexpr, STEP: tl.constexpr
):
    """The first programs take SINGLES requests each, and the others TILES of the shared tiles.

    They compare those with STEP requests at a time.
    """
    count, shared, blocks = 0, 0, 0
    for first in range(0, requests, STEP):
        each = _read_request(batch, first + tl.arange(0, STEP), requests, max_tokens)
        count += tl.sum(each.tiles) * batch.HEADS
        shared += tl.sum(tl.where(each.tiles > 1, each.tiles, 0)) * batch.HEADS
        blocks += tl.sum(each.shared_blocks) * batch.HEADS
    sections = tl.cdiv(blocks, batch.SECTION)
    for_singles = tl.cdiv(requests, SINGLES)
    # Too many tiles come only of a q_indptr that falls.
    fits = (count <= max_tiles) & (shared <= (tl.num_programs(0) - for_singles) * TILES)
    if tl.program_id(0) == 0:
        tl.store(tables.tile_count, tl.where(fits, count, 0))
        tl.store(tables.section_count, tl.where(fits, sections, 0))
    first_number = (tl.program_id(0) - for_singles) * TILES
    if fits & (first_number < 0):
        _place_singles(tables, batch, shared, requests, max_tokens, STEP)
    elif fits & (first_number < shared):
        number = tl.minimum(first_number + tl.arange(0, TILES), shared - 1)
        origin = sections * batch.SECTION - blocks
        _place_shared(tables, batch, number, origin, requests, max_tokens, STEP)


@triton.jit
def _place_singles(tables, batch, shared, requests, max_tokens, STEP: tl.constexpr):
    """Requests of one tile follow the `shared` tiles, the longest first, with all their heads."""
    request = tl.program_id(0) * SINGLES + tl.arange(0, SINGLES)[:, None]
    own = _read_request(batch, request, requests, max_tokens)
    before = request * 0
    for first in range(0, requests, STEP):
        index = first + tl.arange(0, STEP)[None, :]
        other = _read_request(batch, index, requests, max_tokens)
        is_before = (other.tiles == 1) & (other.shift + (index < request) > own.shift)
        before += tl.sum(is_before.to(tl.int32), 1, keep_dims=True)
    head = tl.arange(0, triton.next_power_of_2(batch.HEADS))[None, :]
    rank, wanted = shared + before * batch.HEADS + head, (own.tiles == 1) & (head < batch.HEADS)
    _write_tile(tables, batch, rank, wanted, request, own, head, 0)


@triton.jit
def _place_shared(tables, batch, number, origin, requests, max_tokens, STEP: tl.constexpr):
    """The shared tiles are numbered by request, then by row, then by KV head."""
    request, first_number, blocks_before, count = number * 0, number * 0, number * 0, 0
    for first in range(0, requests, STEP):
        other = _read_request(batch, first + tl.arange(0, STEP), requests, max_tokens)
        tiles = tl.where(other.tiles > 1, other.tiles, 0) * batch.HEADS
        is_before = (count + tl.cumsum(tiles, 0))[None, :] <= number[:, None]
        request += tl.sum(is_before.to(tl.int32), 1)
        first_number += tl.sum(tl.where(is_before, tiles[None, :], 0), 1)
        blocks_before += tl.sum(tl.where(is_before, other.shared_blocks[None, :], 0), 1)
        if first + STEP < requests:
            count += tl.sum(tiles)
    own = _read_request(batch, request, requests, max_tokens)
    head = (number - first_number) % batch.HEADS
    first_row = (number - first_number) // batch.HEADS * batch.BLOCK_M
    # The shared blocks of all KV heads lie end to end, from `origin` on. A head is in the section
    # that it starts in.
    begin = origin + blocks_before * batch.HEADS
    section = (begin + head * own.shared_blocks) // batch.SECTION * batch.SECTION
    position = own.shift * batch.GROUP + first_row
    rank = head - _heads_before(section, begin, own.shared_blocks, batch.HEADS)
    rank += _tiles_before(batch, (section, position, request), origin, requests, max_tokens, STEP)
    _write_tile(tables, batch, rank, True, request, own, head, first_row)


@triton.jit
def _write_tile(tables, batch, rank, wanted, request, own, head, first_row):
    last_token = (tl.minimum(first_row + batch.BLOCK_M, own.rows) - 1) // batch.GROUP
    start = first_key_jit(first_row // batch.GROUP + own.shift, batch.window, batch.chunk)
    stop = tl.minimum(last_token + own.shift + 1, own.length)
    queries = request, head, first_row, own.rows, own.first_token, own.shift
    tile = queries + (start, stop, 0, 1, 0, 0, QUEUED)  # noqa: RUF005
    write_task(tables.tiles, rank, tile, wanted)
    cost = tl.cdiv(stop - start, batch.BLOCK_N) * batch.BLOCK_N + batch.TASK_COST
    tl.store(tables.costs + rank, cost, mask=wanted)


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
    tiles = tl.cdiv(rows, batch.BLOCK_M)
    blocks = tl.cdiv(length - first_key_jit(shift, batch.window, batch.chunk), batch.BLOCK_N)
    return _Request(first_token, rows, length, shift, tiles, tl.where(tiles > 1, blocks, 0))


@triton.jit
def _tiles_before(batch, tile, origin, requests, max_tokens, STEP: tl.constexpr):
    """Those of earlier sections, and in this one those at later positions or of lower requests."""
    section, position, request = tile
    before, line = request * 0, origin
    for first in range(0, requests, STEP):
        index = first + tl.arange(0, STEP)
        other = _read_request(batch, index, requests, max_tokens)
        blocks, tiles = other.shared_blocks[None, :], other.tiles[None, :]
        begin = line + (tl.cumsum(other.shared_blocks, 0)[None, :] - blocks) * batch.HEADS
        if first + STEP < requests:
            line += tl.sum(other.shared_blocks) * batch.HEADS
        # The other's heads in earlier sections, and those up to the end of this one.
        earlier = _heads_before(section[:, None], begin, blocks, batch.HEADS)
        through = _heads_before(section[:, None] + batch.SECTION, begin, blocks, batch.HEADS)
        wins_ties = (index[None, :] < request[:, None]).to(tl.int32)
        ahead = position[:, None] - wins_ties - other.shift[None, :] * batch.GROUP
        behind = tl.minimum(tl.maximum(ahead + batch.BLOCK_M, 0) // batch.BLOCK_M, tiles)
        before += tl.sum(earlier * tiles + (through - earlier) * (tiles - behind), 1)
    return before


@triton.jit
def _heads_before(bound, begin, blocks, HEADS: tl.constexpr):
    """How many of a request's heads, each of `blocks`, start before `bound`."""
    ahead, each = tl.maximum(bound - begin, 0).to(tl.uint32), tl.maximum(blocks, 1).to(tl.uint32)
    heads = tl.cdiv(ahead, each).to(tl.int32)
    return tl.where(blocks > 0, tl.minimum(heads, HEADS), 0)
