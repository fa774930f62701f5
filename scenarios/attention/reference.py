"""The right answer, from plain torch in fp32.

Requests are taken in groups and keys in blocks, so that a few temporaries of `chunks.budget`
elements are all the memory it needs. Long prompts are checked on a sample of their query rows.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from sweeper import Expected, Site

from .cache_values import read_k, read_v
from .chunks import budget, chunks
from .paging import new_kv, new_positions, slots_of
from .problems import AppendingProblem, DenseProblem, PagedPrefillProblem, PagedProblem, Problem
from .rows import Rows, coordinates, dense_rows, paged_rows

CHECKED_PAIRS = 2**20  # every query row is checked, until rows x keys passes this,
MIN_ROWS = 64  # but as many as this in each request,
MAX_ROWS = 2**13  # until the whole batch has this many

# A sink can leave a row so small that fp16 has few bits for it. An error is held against elements
# of at least this size.
_FLOOR_UNDER_SINKS = 2e-4

# k [b,n,Hkv,D] and v [b,n,Hkv,Dv]; bool [b,R,n], the keys that a row cannot see
Block = tuple[Tensor, Tensor, Tensor]


def attend(q: Tensor, blocks: Iterable[Block], problem: Problem) -> Tensor:
    """q [b,R,Hq,D] over all the blocks, by an online softmax in fp32."""
    batch, rows, q_heads, dim = q.shape
    # [b,Hkv,group*R,D]: the query heads of one KV head are folded into its rows.
    folded = _heads_first(q).view(batch, problem.kv_heads, -1, dim) * problem.scale
    out = folded.new_zeros(*folded.shape[:-1], problem.v_head_dim)
    row_sum = torch.zeros_like(folded[..., :1])
    row_max = torch.full_like(row_sum, torch.finfo(torch.float32).min)
    if problem.sinks is not None:  # the softmax begins with one logit that has no value
        row_max.view(batch, q_heads, rows).copy_(problem.sinks[:, None])
        row_sum += 1
    for k, v, hidden in blocks:
        scores = problem.capped(folded @ _heads_first(k).mT)
        scores.view(batch, q_heads, rows, -1).masked_fill_(hidden[:, None], -torch.inf)
        old_max, row_max = row_max, torch.maximum(row_max, scores.amax(-1, keepdim=True))
        weights, rescale = scores.sub_(row_max).exp_(), (old_max - row_max).exp_()
        row_sum = row_sum * rescale + weights.sum(-1, keepdim=True)
        out = out * rescale + weights @ _heads_first(v)
    return (out / row_sum).view(batch, q_heads, rows, -1).transpose(1, 2)


def attend_dense(problem: DenseProblem, rows: Tensor, places: Rows | None = None) -> Tensor:
    """The output [B,R,Hq,Dv] of the query tokens `rows` [R]."""
    q, last = problem.q, (places or dense_rows(problem)).last[None, rows]
    start = problem.k.shape[1] - problem.keys_seen(q.shape[1], problem.k.shape[1])
    k, v = problem.k[:, start:], problem.v[:, start:]
    positions = torch.arange(start, problem.k.shape[1], device=q.device)[None]
    width, parts = _width(len(rows), problem), []
    for group in chunks(len(q), max(k.shape[1], q.shape[-1]) * width, q.device):
        blocks = (
            (k[group, block], v[group, block], _hidden(positions[:, block], last, problem))
            for block in chunks(k.shape[1], width, q.device)
        )
        parts.append(attend(q[group, rows], blocks, problem))
    return torch.cat(parts)


def dense_reference(problem: DenseProblem, site: Site, places: Rows | None = None) -> Expected:
    """`places` is for queries that are not the last tokens of their requests."""
    (batch, queries), places = problem.q.shape[:2], places or dense_rows(problem)
    count = min(queries, _rows_to_check(batch, batch * problem.k.shape[1]))
    rows = sample_rows(torch.tensor([queries], device=site.device), count, site)[0]
    return _expected(attend_dense(problem, rows, places), problem, places, (slice(None), rows))


def appending_reference(problem: AppendingProblem, site: Site) -> Expected:
    """Takes the new tokens from the inputs, whatever a backend left in their slots."""
    (new_k, new_v), last = new_kv(problem), new_positions(problem)
    batch, count = last.shape
    q, parts = problem.q.view(batch, count, *problem.q.shape[-2:]), []
    spans = _spans([count] * batch, problem, site)
    for group in _groups([count] * batch, spans, problem):
        new = (new_k[group], new_v[group], _hidden(last[group], last[group], problem))
        old = _paged_blocks(problem, group, last[group], max(spans[group]), unstored=count)
        parts.append(attend(q[group], chain([new], old), problem))
    return _expected(torch.cat(parts).reshape(problem.out_shape), problem, paged_rows(problem))


def paged_prefill_reference(problem: PagedPrefillProblem, site: Site) -> Expected:
    most = _rows_to_check(len(problem.kv_lens), sum(site.shape["kv_lens"]))
    counts = [min(length, most) for length in site.shape["q_lens"]]
    q_lens, spans = problem.q_indptr.diff().long(), _spans(site.shape["q_lens"], problem, site)
    checked, parts = [], []
    for group in _groups(counts, spans, problem):
        rows = sample_rows(q_lens[group], max(counts[group]), site)  # [b,R]
        tokens = problem.q_indptr[:-1][group, None] + rows
        last = rows + (problem.kv_lens - q_lens)[group, None]
        blocks = _paged_blocks(problem, group, last, max(spans[group]), unstored=0)
        out = attend(problem.q[tokens], blocks, problem)
        distinct = torch.arange(rows.shape[1], device=site.device) < q_lens[group, None]
        checked.append(tokens[distinct])
        parts.append(out[distinct])
    return _expected(torch.cat(parts), problem, paged_rows(problem), (torch.cat(checked),))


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


def _expected(
    values: Tensor, problem: Problem, rows: Rows, index: tuple[Any, ...] = ()
) -> Expected:
    floor = None if problem.sinks is None else _FLOOR_UNDER_SINKS * problem.v_head_dim**0.5
    places = coordinates(rows, problem.q)
    return Expected(values, shape=problem.out_shape, index=index, coordinates=places, floor=floor)


def _hidden(positions: Tensor, last: Tensor, problem: Problem) -> Tensor:
    """[b,R,n], for keys at `positions` [b,n] and rows that see up to the keys `last` [b,R]."""
    return problem.hides(positions[:, None], last[..., None])


def _width(rows: int, problem: Problem) -> int:
    """A key's share of the largest temporary: its copy in fp32, or its scores."""
    q_heads, dim = problem.q.shape[-2:]
    return max(problem.kv_heads * max(dim, problem.v_head_dim), q_heads * rows)


def _spans(q_lens: Sequence[int], problem: Problem, site: Site) -> list[int]:
    """For each request, how many keys some query of it sees."""
    requests = zip(q_lens, site.shape["kv_lens"], strict=True)
    return [problem.keys_seen(queries, keys) for queries, keys in requests]


def _groups(rows: Sequence[int], spans: Sequence[int], problem: Problem) -> Iterator[slice]:
    """Runs of requests that fit the budget when padded alike; a larger request stands alone."""
    start = longest = widest = 0
    dim, limit = problem.q.shape[-1], budget(problem.q.device)
    widths = {count: _width(count, problem) for count in set(rows)}
    for request, (count, span) in enumerate(zip(rows, spans, strict=True)):
        keys, width = max(span, dim), widths[count]
        longest, widest = max(longest, keys), max(widest, width)
        if request > start and (request + 1 - start) * longest * widest > limit:
            yield slice(start, request)
            start, longest, widest = request, keys, width
    yield slice(start, len(rows))


def _paged_blocks(
    problem: PagedProblem, group: slice, last: Tensor, span: int, unstored: int
) -> Iterator[Block]:
    """The last `span` keys of a group of requests, less the `unstored` ones at their ends."""
    device, lengths = problem.q.device, problem.kv_lens[group, None]
    requests = torch.arange(group.start, group.stop, device=device)[:, None]
    for block in chunks(span - unstored, _width(last.shape[1], problem), device):
        positions = lengths - span + torch.arange(block.start, block.stop, device=device)
        slots = slots_of(problem, requests, positions.clamp(min=0))
        yield read_k(problem, slots), read_v(problem, slots), _hidden(positions, last, problem)
