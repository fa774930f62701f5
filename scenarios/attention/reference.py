"""The right answer, from plain torch in fp32.

Requests are taken in groups and keys in blocks, so that a few temporaries of `chunks.budget`
elements are all the memory it needs. Long prompts are checked on a sample of their query rows.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import torch
from torch import Tensor

from sweeper import Expected, Site

from .chunks import budget, chunks
from .paging import pools, slots_of
from .problems import DenseProblem, PagedDecodeProblem, PagedPrefillProblem, PagedProblem
from .rows import coordinates, dense_rows, paged_rows

CHECKED_PAIRS = 2**20  # every query row is checked, until rows x keys passes this,
MIN_ROWS = 64  # but as many as this in each request,
MAX_ROWS = 2**13  # until the whole batch has this many

Block = tuple[Tensor, Tensor, Tensor]  # k and v [b,n,Hkv,D]; bool [b,R,n], the keys a row can't see


def attend(q: Tensor, blocks: Iterable[Block], kv_heads: int) -> Tensor:
    """q [b,R,Hq,D] over all the blocks, in fp32. Every row must see a key of the first block."""
    batch, rows, _, dim = q.shape
    # [b,Hkv,group*R,D]: the query heads of one KV head are folded into its rows.
    folded = _heads_first(q).view(batch, kv_heads, -1, dim) * dim**-0.5
    out = torch.zeros_like(folded)
    row_sum = torch.zeros_like(folded[..., :1])
    row_max = torch.full_like(row_sum, -torch.inf)
    for k, v, hidden in blocks:
        scores = folded @ _heads_first(k).mT
        scores.view(batch, -1, rows, k.shape[1]).masked_fill_(hidden[:, None], -torch.inf)
        old_max, row_max = row_max, torch.maximum(row_max, scores.amax(-1, keepdim=True))
        weights, rescale = scores.sub_(row_max).exp_(), (old_max - row_max).exp_()
        row_sum = row_sum * rescale + weights.sum(-1, keepdim=True)
        out = out * rescale + weights @ _heads_first(v)
    return (out / row_sum).view(batch, -1, rows, dim).transpose(1, 2)


def attend_dense(problem: DenseProblem, rows: Tensor) -> Tensor:
    """The output [B,R,Hq,D] of the query tokens `rows` [R]."""
    q, k, v = problem.q, problem.k, problem.v
    (batch, queries, q_heads, dim), (keys, kv_heads) = q.shape, k.shape[1:3]
    last = rows + (keys - queries) if problem.causal else torch.full_like(rows, keys - 1)
    positions = torch.arange(keys, device=q.device)[None, None]
    width = max(kv_heads * dim, q_heads * len(rows))  # a key's share of the largest temporary
    parts = []
    for group in chunks(batch, max(keys, dim) * width, q.device):
        blocks = (
            (k[group, block], v[group, block], positions[..., block] > last[:, None])
            for block in chunks(keys, width, q.device)
        )
        parts.append(attend(q[group, rows], blocks, kv_heads))
    return torch.cat(parts)


def dense_reference(problem: DenseProblem, site: Site) -> Expected:
    batch, queries = problem.q.shape[:2]
    count = min(queries, _rows_to_check(batch, batch * problem.k.shape[1]))
    rows = sample_rows(torch.tensor([queries], device=site.device), count, site)[0]
    values, places = attend_dense(problem, rows), coordinates(dense_rows(problem), problem.q)
    return Expected(values, shape=problem.q.shape, index=(slice(None), rows), coordinates=places)


def paged_decode_reference(problem: PagedDecodeProblem, site: Site) -> Expected:
    """Takes the new token from `new_k` and `new_v`, whatever a backend left in its slot."""
    kv_lens, kv_heads = site.shape["kv_lens"], site.shape.kv_heads
    seen = torch.zeros(1, 1, 1, dtype=torch.bool, device=site.device)
    parts = []
    for group in _groups([1] * len(kv_lens), site):
        new = (problem.new_k[group, None], problem.new_v[group, None], seen)
        old = _paged_blocks(problem, group, problem.kv_lens[group, None] - 2, site)
        parts.append(attend(problem.q[group, None], chain([new], old), kv_heads))
    return Expected(torch.cat(parts)[:, 0], coordinates=coordinates(paged_rows(problem), problem.q))


def paged_prefill_reference(problem: PagedPrefillProblem, site: Site) -> Expected:
    most = _rows_to_check(len(problem.kv_lens), sum(site.shape["kv_lens"]))
    counts = [min(length, most) for length in site.shape["q_lens"]]
    q_lens = problem.q_indptr.diff().long()
    checked, parts = [], []
    for group in _groups(counts, site):
        rows = sample_rows(q_lens[group], max(counts[group]), site)  # [b,R]
        tokens = problem.q_indptr[:-1][group, None] + rows
        blocks = _paged_blocks(problem, group, rows + (problem.kv_lens - q_lens)[group, None], site)
        out = attend(problem.q[tokens], blocks, site.shape.kv_heads)
        distinct = torch.arange(rows.shape[1], device=site.device) < q_lens[group, None]
        checked.append(tokens[distinct])
        parts.append(out[distinct])
    index, places = (torch.cat(checked),), coordinates(paged_rows(problem), problem.q)
    return Expected(torch.cat(parts), shape=problem.q.shape, index=index, coordinates=places)


def sample_rows(lengths: Tensor, count: int, site: Site) -> Tensor:
    """Rows [b,count] of requests of `lengths` [b] rows: the first, the last, and others between.

    There is one in each of `count` equal stretches. A shorter request repeats its last row.
    """
    span = lengths[:, None].clamp(min=count)
    edges = torch.arange(count + 1, device=site.device) * span // count
    shape = (len(lengths), count)
    noise = torch.randint(2**31, shape, generator=site.generator("rows"), device=site.device)
    rows = edges[:, :-1] + noise % edges.diff()
    rows[:, 0].zero_()
    rows[:, -1] = lengths - 1
    return torch.minimum(rows, lengths[:, None] - 1)


def _rows_to_check(batch: int, kv_tokens: int) -> int:
    """In each request: at the least, its first and its last."""
    return max(2, min(max(MIN_ROWS, CHECKED_PAIRS // kv_tokens), MAX_ROWS // batch))


def _heads_first(x: Tensor) -> Tensor:
    return x.transpose(1, 2).to(torch.float32, memory_format=torch.contiguous_format, copy=True)


def _width(rows: int, site: Site) -> int:
    """A key's share of the largest temporary: its copy in fp32, or its scores."""
    return max(site.shape.kv_heads * site.shape.head_dim, site.shape.q_heads * rows)


def _groups(rows: Sequence[int], site: Site) -> Iterator[slice]:
    """Runs of requests that fit the budget when padded alike; a larger request stands alone."""
    start = longest = widest = 0
    for request, (count, length) in enumerate(zip(rows, site.shape["kv_lens"], strict=True)):
        keys, width = max(length, site.shape.head_dim), _width(count, site)
        longest, widest = max(longest, keys), max(widest, width)
        if request > start and (request + 1 - start) * longest * widest > budget(site.device):
            yield slice(start, request)
            start, longest, widest = request, keys, width
    yield slice(start, len(rows))


def _paged_blocks(problem: PagedProblem, group: slice, last: Tensor, site: Site) -> Iterator[Block]:
    """The cached keys of a group of requests, whose rows see up to the positions `last` [b,R]."""
    requests = torch.arange(group.start, group.stop, device=site.device)[:, None]
    longest = max(site.shape["kv_lens"][group])
    for block in chunks(longest, _width(last.shape[1], site), site.device):
        positions = torch.arange(block.start, block.stop, device=site.device)
        slots = slots_of(problem, requests, positions).flatten()
        shape = (len(requests), -1, *problem.k_cache.shape[2:])
        k, v = (pool.index_select(0, slots).view(shape) for pool in pools(problem))
        yield k, v, positions > last[..., None]
