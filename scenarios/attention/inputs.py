"""Allocating and filling the problems: unit variance, steered queries, junk where nothing lies."""

from dataclasses import replace
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from sweeper import Site

from .cache_values import read_k, read_v, take_out_new_tokens, write_junk, write_v
from .chunks import chunks
from .paging import FP8, new_kv, paging, quantised, slots_of
from .problems import (
    DenseProblem,
    MlaDecodeProblem,
    PagedDecodeProblem,
    PagedPrefillProblem,
    PagedProblem,
    Problem,
)
from .rows import paged_rows
from .steering import draw_q, draw_sinks, end_gain, steer, steer_dense
from .variant import Variant, variant_of

LAYOUTS = ("bshd", "bhsd", "fused_qkv")
# They differ from 1 and from each other, so neither can be left out or taken for the other. As
# powers of 2 they keep every cached value exact in 16 bits, and closed_form.py's exact in fp8.
_K_SCALE, _V_SCALE = 1 / 8, 1 / 4
_SINK_SPREAD = 2.5


def allocate_dense(
    site: Site, batch: int, queries: int, keys: int, causal: bool, layout: str = "bshd"
) -> DenseProblem:
    q_size, k_size, v_size = sizes = _token_sizes(site)
    if layout == "fused_qkv":
        widths = [heads * dim for heads, dim in sizes]
        parts = _empty(site, batch, keys, sum(widths)).split_with_sizes(widths, dim=2)
        q, k, v = (part.view(batch, keys, *size) for part, size in zip(parts, sizes, strict=True))
    else:
        each = (queries, *q_size), (keys, *k_size), (keys, *v_size)
        if layout == "bhsd":
            q, k, v = (_empty(site, batch, h, s, d).transpose(1, 2) for s, h, d in each)
        else:
            q, k, v = (_empty(site, batch, *size) for size in each)
    return DenseProblem(q, k, v, causal, **_variant(site))


def fill_dense(problem: DenseProblem, site: Site) -> None:
    keys = problem.k.shape[1]
    for name in "kv":
        getattr(problem, name).normal_(generator=site.generator(name))
    if (gain := end_gain(problem.most_keys(keys), problem.q.shape[-1])) > 1:
        problem.v[:, [0, -1]] *= gain
    _fill_sinks(problem, keys, site)
    fill_dense_q(problem, site)


def fill_dense_q(problem: DenseProblem, site: Site) -> None:
    draw_q(problem, site)
    steer_dense(problem, site.draw)


def allocate_paged_decode(site: Site) -> PagedDecodeProblem:
    q, k, v = (_empty(site, site.shape["batch"], *size) for size in _token_sizes(site))
    return PagedDecodeProblem(q=q, new_k=k, new_v=v, **_kv_caches(site), **_variant(site))


def allocate_paged_prefill(site: Site) -> PagedPrefillProblem:
    bounds = list(accumulate(site.shape["q_lens"], initial=0))
    return PagedPrefillProblem(
        q=_empty(site, bounds[-1], *_token_sizes(site)[0]),
        q_indptr=torch.tensor(bounds, dtype=torch.int32, device=site.device),
        **_kv_caches(site),
        **_variant(site),
    )


def allocate_mla_decode(site: Site) -> MlaDecodeProblem:
    """The site's shape is the absorbed one: its head_dim is the width of the cache."""
    shape, variant = site.shape, _variant(site)
    return MlaDecodeProblem(
        q=_empty(site, shape["batch"], shape["q_len"], shape.q_heads, shape.head_dim),
        kv_cache=_cache(site, shape.head_dim),
        new_kv=_empty(site, shape["batch"], shape["q_len"], shape.head_dim),
        latent_dim=shape.v_head_dim,
        **_lengths(site),
        **variant | {"k_scale": variant["v_scale"]},
    )


def fill_paged(problem: PagedProblem, site: Site) -> None:
    kv_lens = site.shape["kv_lens"]
    _draw_cache(problem.k_cache, problem.k_scale, site.generator("k_cache"))
    if not isinstance(problem, MlaDecodeProblem):
        _draw_cache(problem.v_cache, problem.v_scale, site.generator("v_cache"))
    gains = [end_gain(problem.most_keys(length), problem.q.shape[-1]) for length in kv_lens]
    if max(gains) > 1:
        requests = torch.arange(len(kv_lens), device=site.device)
        ends = torch.stack([torch.zeros_like(problem.kv_lens), problem.kv_lens - 1])  # [2,B]
        slots, gain = slots_of(problem, requests, ends), torch.tensor(gains, device=site.device)
        write_v(problem, slots, read_v(problem, slots).mul_(gain[:, None, None]))
    write_junk(problem, paging(site).unused_slots.to(site.device))
    if not isinstance(problem, PagedPrefillProblem):
        take_out_new_tokens(problem)
    _fill_sinks(problem, max(kv_lens), site)
    fill_paged_q(problem, site)


def fill_paged_q(problem: PagedProblem, site: Site) -> None:
    def k_at(request: Tensor, position: Tensor) -> Tensor:
        length = problem.kv_lens[request]
        position = torch.minimum(position, length - 1)
        cached = read_k(problem, slots_of(problem, request, position))
        if isinstance(problem, PagedPrefillProblem):
            return cached
        new = new_kv(problem)[0]
        place = position - (length - new.shape[1])  # among the new tokens
        return torch.where(place[..., None, None] >= 0, new[request, place.clamp(min=0)], cached)

    draw_q(problem, site)
    hides = not isinstance(problem, PagedDecodeProblem)
    steer(problem, paged_rows(problem), k_at, hides, site.draw)


def _token_sizes(site: Site) -> list[tuple[int, int]]:
    """The heads of q, k and v, and their width."""
    shape = site.shape
    return [
        (shape.q_heads, shape.head_dim),
        (shape.kv_heads, shape.head_dim),
        (shape.kv_heads, shape.v_head_dim),
    ]


def _empty(site: Site, *sizes: int) -> Tensor:
    return torch.empty(sizes, dtype=site.dtype, device=site.device)


def _is_fp8(site: Site) -> bool:
    return site.shape.params.get("kv_dtype") == "fp8"


def _variant(site: Site) -> dict[str, Any]:
    variant = Variant.of(site.shape)
    if site.shape.params.get("sinks"):
        sinks = torch.empty(site.shape.q_heads, dtype=torch.float32, device=site.device)
        variant = replace(variant, sinks=sinks)
    if _is_fp8(site):
        variant = replace(variant, k_scale=_K_SCALE, v_scale=_V_SCALE)
    return variant_of(variant)


def _fill_sinks(problem: Problem, keys: int, site: Site) -> None:
    if (sinks := problem.sinks) is not None:
        sinks.copy_(draw_sinks(len(sinks), problem.most_keys(keys), _SINK_SPREAD, site))


def _cache(site: Site, *token_size: int) -> Tensor:
    size = (paging(site).pages, site.shape["page_size"], *token_size)
    return torch.empty(size, dtype=FP8 if _is_fp8(site) else site.dtype, device=site.device)


def _lengths(site: Site) -> dict[str, Any]:
    return {
        "page_table": paging(site).table.to(site.device, copy=True),
        "kv_lens": torch.tensor(site.shape["kv_lens"], dtype=torch.int32, device=site.device),
    }


def _kv_caches(site: Site) -> dict[str, Any]:
    _, k_size, v_size = _token_sizes(site)
    return {"k_cache": _cache(site, *k_size), "v_cache": _cache(site, *v_size), **_lengths(site)}


def _draw_cache(cache: Tensor, scale: float, generator: torch.Generator) -> None:
    if cache.dtype != FP8:
        cache.normal_(generator=generator)
        return
    for pages in chunks(len(cache), cache[0].numel(), cache.device):
        values = torch.randn(cache[pages].shape, generator=generator, device=cache.device)
        cache[pages] = quantised(values, cache, scale)
