"""Attention on fixed tensors and lengths, with the schedule and the kernels of ops.py.

Each `plan_*` function checks its inputs, makes a schedule and allocates. It returns a closure that
launches the kernels and returns the output. The closure reads the tensors' values afresh on every
call and can be captured in a CUDA graph; lengths and page tables are fixed by the plan.
"""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from . import checks, dispatch, schedule
from .cache import Cache
from .layer import Layer
from .plan import Plan
from .variant import first_key


def plan_decode(
    q: Tensor,  # [B,1,Hq,D]
    k: Tensor,  # [B,S,Hkv,D]
    v: Tensor,  # [B,S,Hkv,Dv]
    *,
    window: int | None = None,
    chunk: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    scale: float | None = None,
    **options: int,
) -> Plan:
    """One query token for each request, at its last position. Returns [B,1,Hq,Dv]."""
    checks.dense(q, k, v)
    checks.require(q.shape[1] == 1, f"decode takes one query token, not {q.shape[1]}")
    variant = checks.variant(q, window, chunk, softcap, sinks)
    # All requests see the same positions, so a view does the work of the window and the chunk.
    first = first_key(k.shape[1] - 1, variant.window, variant.chunk)
    cache = Cache(k[:, first:], v[:, first:])
    layer = Layer(q, cache, checks.scale(q, scale), variant._replace(window=None, chunk=None))
    return _plan(layer, None, torch.full((len(q),), cache.most_keys), options)


def plan_prefill(
    q: Tensor,  # [B,Sq,Hq,D]
    k: Tensor,  # [B,Skv,Hkv,D]
    v: Tensor,  # [B,Skv,Hkv,Dv]
    causal: bool,
    *,
    window: int | None = None,
    chunk: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    scale: float | None = None,
    return_lse: bool = False,
    **options: int,
) -> Plan:
    """A causal mask is aligned bottom-right. Returns [B,Sq,Hq,Dv].

    With `return_lse`, a call also fills the plan's `lse`, fp32 [B,Sq,Hq].
    """
    checks.dense(q, k, v)
    variant = checks.variant(q, window, chunk, softcap, sinks)
    if causal:
        checks.causal(q.shape[1:2], k.shape[1:2])
    else:
        checks.require(window is None and chunk is None, "a window or a chunk needs causal=True")
    layer = Layer(q, Cache(k, v), checks.scale(q, scale), variant)
    q_indptr = torch.arange(len(q) + 1) * q.shape[1]
    return _plan(layer, q_indptr, torch.full((len(q),), k.shape[1]), options, causal, return_lse)


def plan_paged_decode(
    q: Tensor,  # [B,Hq,D]
    k_cache: Tensor,  # [pages,page_size,Hkv,D]
    v_cache: Tensor,  # [pages,page_size,Hkv,Dv]
    page_table: Tensor,  # int32 [B,max_pages]
    kv_lens: Tensor,  # int32 [B], counting the new token
    new_k: Tensor,  # [B,Hkv,D]
    new_v: Tensor,  # [B,Hkv,Dv]
    *,
    window: int | None = None,
    chunk: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    scale: float | None = None,
    k_scale: float = 1.0,
    v_scale: float = 1.0,
    **options: int,
) -> Plan:
    """Store each request's new token in the cache, and attend. Returns [B,Hq,Dv]."""
    checks.paged(q, k_cache, v_cache)
    cache = checks.paged_cache(q, k_cache, v_cache, page_table, k_scale, v_scale)
    lengths = checks.lengths(kv_lens, page_table, k_cache.shape[1])
    checks.requests(q, len(lengths))
    checks.new_tokens(q, cache, new_k, new_v)
    variant, scale = checks.variant(q, window, chunk, softcap, sinks), checks.scale(q, scale)
    return _plan(Layer(q, cache, scale, variant, (new_k, new_v)), None, kv_lens, options)


def plan_paged_prefill(
    q: Tensor,  # [T,Hq,D]
    q_indptr: Tensor,  # int32 [B+1]: request b owns q[q_indptr[b]:q_indptr[b+1]]
    k_cache: Tensor,  # [pages,page_size,Hkv,D]
    v_cache: Tensor,  # [pages,page_size,Hkv,Dv]
    page_table: Tensor,  # int32 [B,max_pages]
    kv_lens: Tensor,  # int32 [B], counting the query tokens
    *,
    window: int | None = None,
    chunk: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    scale: float | None = None,
    k_scale: float = 1.0,
    v_scale: float = 1.0,
    **options: int,
) -> Plan:
    """Causal attention of packed, ragged queries over a filled cache. Returns [T,Hq,Dv]."""
    checks.paged(q, k_cache, v_cache)
    cache = checks.paged_cache(q, k_cache, v_cache, page_table, k_scale, v_scale)
    lengths = checks.lengths(kv_lens, page_table, k_cache.shape[1])
    checks.causal(checks.query_counts(q_indptr, len(lengths), len(q)), lengths)
    variant, scale = checks.variant(q, window, chunk, softcap, sinks), checks.scale(q, scale)
    return _plan(Layer(q, cache, scale, variant), q_indptr, kv_lens, options)


def plan_mla_decode(
    q: Tensor,  # [B,Sq,Hq,D]: with K's up-projection folded in, then the rotary part
    kv_cache: Tensor,  # [pages,page_size,D]: a token's latent, then its rotary key
    page_table: Tensor,  # int32 [B,max_pages]
    kv_lens: Tensor,  # int32 [B], counting the new tokens
    new_kv: Tensor,  # [B,Sq,D]
    *,
    scale: float,  # the model's own: `D ** -0.5` is right for none
    latent_dim: int = 512,
    kv_scale: float = 1.0,
    **options: int,
) -> Plan:
    """Store each request's new tokens, and attend causally. Returns [B,Sq,Hq,latent_dim]."""
    layer = checks.mla(q, kv_cache, page_table, new_kv, scale, latent_dim, kv_scale)
    lengths, tokens = checks.lengths(kv_lens, page_table, kv_cache.shape[1]), q.shape[1]
    checks.requests(q, len(lengths))
    checks.causal([tokens] * len(q), lengths)
    plan = _plan(layer, None, kv_lens, options)
    return replace(plan, out=plan.out.unflatten(1, (tokens, -1)))


def _plan(
    layer: Layer,
    q_indptr: Tensor | None,  # None in decode
    kv_lens: Tensor,
    options: Mapping[str, int],
    causal: bool = True,
    with_lse: bool = False,
) -> Plan:
    q, cache = layer.q, layer.cache
    step = dispatch.new_schedule(layer, causal, q_indptr is None, options)
    lengths = torch.arange(len(q) + 1) if q_indptr is None else q_indptr, kv_lens
    scheduling = schedule.launches(
        step, *(x.to(q.device, torch.int32).contiguous() for x in lengths)
    )
    for launch in scheduling:
        launch()
    # A paged plan makes the launches that an engine's graph holds, which serve any lengths.
    parts = step.most_parts_now() if cache.page_table is None else step.most_parts(cache.most_keys)
    lse = q.new_empty(q.shape[:-1], dtype=torch.float32) if with_lse else None
    plan = dispatch.plan(layer, step, q.new_empty((*q.shape[:-1], cache.v_dim)), lse, parts)
    return replace(plan, scheduling=scheduling, lse=lse)
