"""Allocating and filling the problems: unit variance, steered queries, junk where nothing lies."""

from itertools import accumulate

import torch
from torch import Tensor

from sweeper import Site, Write

from .chunks import chunks
from .paging import new_slots, paging, pools, slots_of
from .problems import DenseProblem, PagedDecodeProblem, PagedPrefillProblem, PagedProblem
from .steering import end_gain, steer, steer_dense

JUNK = 100.0  # large enough to spoil an output that reads it, with scores still finite in fp16
LAYOUTS = ("bshd", "bhsd", "fused_qkv")


def allocate_dense(
    site: Site, batch: int, queries: int, keys: int, causal: bool, layout: str = "bshd"
) -> DenseProblem:
    heads = (site.shape.q_heads, site.shape.kv_heads, site.shape.kv_heads)
    sizes = zip((queries, keys, keys), heads, strict=True)
    if layout == "fused_qkv":
        q, k, v = _vectors(site, batch, keys, sum(heads)).split_with_sizes(heads, dim=2)
    elif layout == "bhsd":
        q, k, v = (_vectors(site, batch, h, s).transpose(1, 2) for s, h in sizes)
    else:
        q, k, v = (_vectors(site, batch, s, h) for s, h in sizes)
    return DenseProblem(q, k, v, causal)


def fill_dense(problem: DenseProblem, site: Site) -> None:
    _draw(problem, site, "k", "v")
    problem.v[:, [0, -1]] *= end_gain(problem.v.shape[1], site.shape.head_dim)
    fill_dense_q(problem, site)


def fill_dense_q(problem: DenseProblem, site: Site) -> None:
    _draw(problem, site, "q")
    steer_dense(problem, site.draw)


def allocate_paged_decode(site: Site) -> PagedDecodeProblem:
    shape = site.shape
    return PagedDecodeProblem(
        q=_vectors(site, shape["batch"], shape.q_heads),
        new_k=_vectors(site, shape["batch"], shape.kv_heads),
        new_v=_vectors(site, shape["batch"], shape.kv_heads),
        **_allocate_cache(site),
    )


def fill_paged_decode(problem: PagedDecodeProblem, site: Site) -> None:
    _fill_cache(problem, site, new_slots(problem))
    _draw(problem, site, "new_k", "new_v")
    problem.new_v.mul_(_end_gains(site))
    fill_paged_decode_q(problem, site)


def fill_paged_decode_q(problem: PagedDecodeProblem, site: Site) -> None:
    _draw(problem, site, "q")
    alone = problem.kv_lens[:, None, None] == 1
    first = torch.where(alone, problem.new_k, problem.k_cache[problem.page_table[:, 0], 0])
    steer(problem.q, first, problem.new_k, None, problem.kv_lens, site.draw)


def appended(problem: PagedDecodeProblem) -> list[Write]:
    slots, page_size = new_slots(problem), problem.k_cache.shape[1]
    index = (slots // page_size, slots % page_size)
    return [Write("k_cache", index, problem.new_k), Write("v_cache", index, problem.new_v)]


def allocate_paged_prefill(site: Site) -> PagedPrefillProblem:
    bounds = list(accumulate(site.shape["q_lens"], initial=0))
    return PagedPrefillProblem(
        q=_vectors(site, bounds[-1], site.shape.q_heads),
        q_indptr=torch.tensor(bounds, dtype=torch.int32, device=site.device),
        **_allocate_cache(site),
    )


def fill_paged_prefill(problem: PagedPrefillProblem, site: Site) -> None:
    _fill_cache(problem, site)
    fill_paged_prefill_q(problem, site)


def fill_paged_prefill_q(problem: PagedPrefillProblem, site: Site) -> None:
    _draw(problem, site, "q")
    q, ends, (keys, _) = problem.q, problem.q_indptr[1:], pools(problem)
    for rows in chunks(len(q), q[0].numel(), q.device):
        tokens = torch.arange(rows.start, rows.stop, dtype=torch.int32, device=q.device)
        requests = torch.searchsorted(ends, tokens, right=True)
        positions = tokens + (problem.kv_lens - ends)[requests]
        first = problem.k_cache[problem.page_table[requests, 0], 0]
        following = torch.minimum(positions + 1, problem.kv_lens[requests] - 1)
        last, hidden = (keys[slots_of(problem, requests, at)] for at in (positions, following))
        steer(q[rows], first, last, hidden, positions + 1, site.draw)


def _vectors(site: Site, *sizes: int) -> Tensor:
    return torch.empty(*sizes, site.shape.head_dim, dtype=site.dtype, device=site.device)


def _draw(problem: object, site: Site, *names: str) -> None:
    for name in names:
        getattr(problem, name).normal_(generator=site.generator(name))


def _end_gains(site: Site) -> Tensor:
    gains = [end_gain(length, site.shape.head_dim) for length in site.shape["kv_lens"]]
    return torch.tensor(gains, device=site.device)[:, None, None]  # [B,1,1]


def _allocate_cache(site: Site) -> dict[str, Tensor]:
    shape, layout = site.shape, paging(site)
    return {
        "k_cache": _vectors(site, layout.pages, shape["page_size"], shape.kv_heads),
        "v_cache": _vectors(site, layout.pages, shape["page_size"], shape.kv_heads),
        "page_table": layout.table.to(site.device, copy=True),
        "kv_lens": torch.tensor(shape["kv_lens"], dtype=torch.int32, device=site.device),
    }


def _fill_cache(problem: PagedProblem, site: Site, *unwritten_slots: Tensor) -> None:
    junk = torch.cat([paging(site).unused_slots.to(site.device), *unwritten_slots])
    _draw(problem, site, "k_cache", "v_cache")
    requests = torch.arange(len(problem.kv_lens), device=site.device)
    ends = torch.stack([torch.zeros_like(problem.kv_lens), problem.kv_lens - 1])  # [2,B]
    pools(problem)[1][slots_of(problem, requests, ends)] *= _end_gains(site)
    for pool in pools(problem):
        pool.index_fill_(0, junk, JUNK)
