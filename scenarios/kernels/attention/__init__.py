"""Attention for inference: decode and prefill, over dense tensors or a paged cache.

Each `plan_*` function checks its inputs, divides the work and allocates. It returns a closure that
launches one kernel and returns the output. The closure reads the tensors' values afresh on every
call and can be captured in a CUDA graph; lengths and page tables are fixed by the plan.

variant.py defines `window`, `chunk`, `softcap` and `sinks`. `scale` multiplies q.k, and is
`D ** -0.5` by default. A paged cache may be float8_e4m3fn, holding K / k_scale and V / v_scale.
"""

from torch import Tensor

from ..launch import INTERPRETED, Launch
from . import checks, decode, decode_hopper, prefill, prefill_hopper
from .cache import Cache
from .variant import Variant, first_key

__all__ = [
    "plan_decode",
    "plan_mla_decode",
    "plan_paged_decode",
    "plan_paged_prefill",
    "plan_prefill",
]

KERNELS = {
    "portable decode": decode.attend,
    "Hopper decode": decode_hopper.attend,
    "portable prefill": prefill.attend,
    "Hopper prefill": prefill_hopper.attend,
}

# Triton's hash of a kernel depends on which of its helpers were hashed before. Fix the order, or a
# process that runs the kernels in another order misses the cache on disk and compiles them again.
if not INTERPRETED:
    for _kernel in KERNELS.values():
        _ = _kernel.cache_key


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
) -> Launch:
    """One query token for each request, at its last position. Returns [B,1,Hq,Dv]."""
    checks.dense(q, k, v)
    checks.require(q.shape[1] == 1, f"decode takes one query token, not {q.shape[1]}")
    variant = checks.variant(q, window, chunk, softcap, sinks)
    # All requests see the same positions, so a view does the work of the window and the chunk.
    first = first_key(k.shape[1] - 1, variant.window, variant.chunk)
    cache = Cache(k[:, first:], v[:, first:], lengths=(k.shape[1] - first,) * len(k))
    variant = variant._replace(window=None, chunk=None)
    return decode.plan(q[:, 0], cache, _output(q, cache), checks.scale(q, scale), variant)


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
) -> Launch:
    """A causal mask is aligned bottom-right. Returns [B,Sq,Hq,Dv]."""
    checks.dense(q, k, v)
    variant = checks.variant(q, window, chunk, softcap, sinks)
    cache = Cache(k, v, lengths=(k.shape[1],) * len(k))
    spans = ((0, q.shape[1]),) * len(q)
    if causal:
        checks.causal(spans, cache.lengths)
    else:
        checks.require(window is None and chunk is None, "a window or a chunk needs causal=True")
    return prefill.plan(q, spans, cache, _output(q, cache), causal, checks.scale(q, scale), variant)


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
) -> Launch:
    """Store each request's new token in the cache, and attend. Returns [B,Hq,Dv]."""
    checks.paged(q, k_cache, v_cache)
    cache = checks.paged_cache(q, k_cache, v_cache, page_table, kv_lens, k_scale, v_scale)
    checks.requests(q, cache)
    checks.new_tokens(q, cache, new_k, new_v)
    variant, scale = checks.variant(q, window, chunk, softcap, sinks), checks.scale(q, scale)
    return decode.plan(q, cache, _output(q, cache), scale, variant, new=(new_k, new_v))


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
) -> Launch:
    """Causal attention of packed, ragged queries over a filled cache. Returns [T,Hq,Dv]."""
    checks.paged(q, k_cache, v_cache)
    cache = checks.paged_cache(q, k_cache, v_cache, page_table, kv_lens, k_scale, v_scale)
    spans = checks.query_spans(q_indptr, batch=len(cache.lengths), tokens=len(q))
    checks.causal(spans, cache.lengths)
    variant, scale = checks.variant(q, window, chunk, softcap, sinks), checks.scale(q, scale)
    # With a batch stride of 0, packed tokens are addressed just as dense ones are.
    batched = q.expand(len(spans), *q.shape)
    return prefill.plan(batched, spans, cache, _output(q, cache), True, scale, variant)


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
) -> Launch:
    """Store each request's new tokens, and attend causally. Returns [B,Sq,Hq,latent_dim]."""
    checks.mla(q, kv_cache, new_kv, latent_dim)
    tokens, widths = q.shape[1], [latent_dim, q.shape[3] - latent_dim]
    latents, rotary = kv_cache[:, :, None].split(widths, -1)
    cache = checks.paged_cache(q, rotary, latents, page_table, kv_lens, kv_scale, kv_scale)
    checks.requests(q, cache)
    checks.causal([(0, tokens)] * len(q), cache.lengths)
    (qv, q_rotary), (new_v, new_k) = q.flatten(1, 2).split(widths, -1), new_kv.split(widths, -1)
    out, scale = _output(q, cache), checks.positive("scale", scale)
    return decode.plan(
        q_rotary, cache, out, scale, Variant(), new=(new_k, new_v), qv=qv, tokens=tokens
    )


def _output(q: Tensor, cache: Cache) -> Tensor:
    return q.new_empty((*q.shape[:-1], cache.v_dim))
