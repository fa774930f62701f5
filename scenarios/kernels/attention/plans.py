"""Attention on fixed tensors and lengths.

Each `plan_*` function checks its inputs, divides the work and allocates. It returns a closure that
launches the kernels and returns the output. The closure reads the tensors' values afresh on every
call and can be captured in a CUDA graph; lengths and page tables are fixed by the plan.
"""

import torch
from torch import Tensor

from . import append, checks, chips, decode, schedule, tiled
from .cache import Cache
from .plan import Plan
from .tiled import Layer
from .variant import Variant, first_key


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
) -> Plan:
    """One query token for each request, at its last position. Returns [B,1,Hq,Dv]."""
    checks.dense(q, k, v)
    checks.require(q.shape[1] == 1, f"decode takes one query token, not {q.shape[1]}")
    variant = checks.variant(q, window, chunk, softcap, sinks)
    # All requests see the same positions, so a view does the work of the window and the chunk.
    first = first_key(k.shape[1] - 1, variant.window, variant.chunk)
    cache, lengths = Cache(k[:, first:], v[:, first:]), (k.shape[1] - first,) * len(k)
    variant = variant._replace(window=None, chunk=None)
    layer = Layer(q, cache, checks.scale(q, scale), variant)
    if _fills_tiles(layer, lengths):
        return _tiled(layer, torch.arange(len(q) + 1), torch.tensor(lengths), True, {})
    return decode.plan(q[:, 0], cache, lengths, _output(q, cache), layer.scale, variant)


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
    **options: int,
) -> Plan:
    """A causal mask is aligned bottom-right. Returns [B,Sq,Hq,Dv]."""
    checks.dense(q, k, v)
    variant = checks.variant(q, window, chunk, softcap, sinks)
    if causal:
        checks.causal(q.shape[1:2], k.shape[1:2])
    else:
        checks.require(window is None and chunk is None, "a window or a chunk needs causal=True")
    layer = Layer(q, Cache(k, v), checks.scale(q, scale), variant)
    q_indptr = torch.arange(len(q) + 1, device=q.device) * q.shape[1]
    return _tiled(layer, q_indptr, torch.full_like(q_indptr[1:], k.shape[1]), causal, options)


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
) -> Plan:
    """Store each request's new token in the cache, and attend. Returns [B,Hq,Dv]."""
    checks.paged(q, k_cache, v_cache)
    cache = checks.paged_cache(q, k_cache, v_cache, page_table, k_scale, v_scale)
    lengths = checks.lengths(kv_lens, page_table, k_cache.shape[1])
    checks.requests(q, len(lengths))
    checks.new_tokens(q, cache, new_k, new_v)
    variant, scale = checks.variant(q, window, chunk, softcap, sinks), checks.scale(q, scale)
    layer, new = Layer(q, cache, scale, variant), (new_k, new_v)
    if _fills_tiles(layer, lengths):
        return _tiled(layer, torch.arange(len(q) + 1), kv_lens, True, {}, new)
    return decode.plan(q, cache, lengths, _output(q, cache), scale, variant, new=new)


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
    return _tiled(Layer(q, cache, scale, variant), q_indptr, kv_lens, True, options)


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
) -> Plan:
    """Store each request's new tokens, and attend causally. Returns [B,Sq,Hq,latent_dim]."""
    checks.mla(q, kv_cache, new_kv, latent_dim)
    tokens, widths = q.shape[1], [latent_dim, q.shape[3] - latent_dim]
    latents, rotary = kv_cache[:, :, None].split(widths, -1)
    cache = checks.paged_cache(q, rotary, latents, page_table, kv_scale, kv_scale)
    lengths = checks.lengths(kv_lens, page_table, kv_cache.shape[1])
    checks.requests(q, len(lengths))
    checks.causal([tokens] * len(q), lengths)
    (qv, q_rotary), (new_v, new_k) = q.flatten(1, 2).split(widths, -1), new_kv.split(widths, -1)
    out, scale = _output(q, cache), checks.positive("scale", scale)
    return decode.plan(
        q_rotary, cache, lengths, out, scale, Variant(), new=(new_k, new_v), qv=qv, tokens=tokens
    )


def _fills_tiles(layer: Layer, lengths: tuple[int, ...]) -> bool:
    """The decode kernels go through the keys once for every 16 heads of a group, and tiles once."""
    is_large = layer.q.shape[-2] > 32 * layer.cache.heads and sum(lengths) >= 32768
    return is_large and layer.fits_hopper and chips.chip_of(layer.q.device).hopper


def _tiled(
    layer: Layer,
    q_indptr: Tensor,
    kv_lens: Tensor,
    causal: bool,
    options: dict[str, int],
    new: tuple[Tensor, Tensor] | None = None,
) -> Plan:
    step = tiled.new_schedule(layer, causal, options)
    lengths = (x.to(layer.q.device, torch.int32).contiguous() for x in (q_indptr, kv_lens))
    plan = tiled.plan(layer, step, _output(layer.q, layer.cache))
    appends = [append.launch(new, layer.cache, step)] if new else []
    plan = Plan([*appends, *plan.launches], plan.out, plan.path, schedule.launches(step, *lengths))
    plan.schedule()
    return plan


def _output(q: Tensor, cache: Cache) -> Tensor:
    return q.new_empty((*q.shape[:-1], cache.v_dim))
