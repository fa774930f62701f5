"""Attention for inference: decode and prefill, over dense tensors or a paged cache.

Each `plan_*` function checks its inputs, divides the work and allocates. It returns a closure that
launches one kernel and returns the output. The closure reads the tensors' values afresh on every
call and can be captured in a CUDA graph; lengths and page tables are fixed by the plan.
"""

from collections.abc import Callable

from torch import Tensor

from ..launch import INTERPRETED
from . import checks, decode, decode_hopper, prefill, prefill_hopper
from .cache import Cache

__all__ = ["plan_decode", "plan_paged_decode", "plan_paged_prefill", "plan_prefill"]

# Triton's hash of a kernel depends on which of its helpers were hashed before. Fix the order, or a
# process that runs the kernels in another order misses the cache on disk and compiles them again.
if not INTERPRETED:
    for _module in (decode, decode_hopper, prefill, prefill_hopper):
        _ = _module.attend.cache_key


def plan_decode(q: Tensor, k: Tensor, v: Tensor) -> Callable[[], Tensor]:
    """One query token for each request: q [B,1,Hq,D] over k, v [B,S,Hkv,D]. Returns like q."""
    checks.dense(q, k, v)
    checks.require(q.shape[1] == 1, f"decode takes one query token, not {q.shape[1]}")
    out = q.new_empty(q.shape)
    cache = Cache(k, v, lengths=(k.shape[1],) * len(k))
    return decode.plan(q[:, 0], cache, out)


def plan_prefill(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Callable[[], Tensor]:
    """q [B,Sq,Hq,D] over k, v [B,Skv,Hkv,D]. A causal mask is aligned bottom-right."""
    checks.dense(q, k, v)
    out = q.new_empty(q.shape)
    cache = Cache(k, v, lengths=(k.shape[1],) * len(k))
    spans = ((0, q.shape[1]),) * len(q)
    if causal:
        checks.causal(spans, cache.lengths)
    return prefill.plan(q, spans, cache, out, causal)


def plan_paged_decode(
    q: Tensor,  # [B,Hq,D]
    k_cache: Tensor,  # [pages,page_size,Hkv,D]
    v_cache: Tensor,
    page_table: Tensor,  # int32 [B,max_pages]
    kv_lens: Tensor,  # int32 [B], counting the new token
    new_k: Tensor,  # [B,Hkv,D]
    new_v: Tensor,
) -> Callable[[], Tensor]:
    """Store each request's new token in the cache, and attend. Returns like q."""
    lengths = checks.paged(q, k_cache, v_cache, page_table, kv_lens)
    checks.new_tokens(q, k_cache, new_k, new_v, batch=len(lengths))
    out = q.new_empty(q.shape)
    cache = Cache(k_cache, v_cache, lengths, page_table)
    return decode.plan(q, cache, out, new=(new_k, new_v))


def plan_paged_prefill(
    q: Tensor,  # [T,Hq,D]
    q_indptr: Tensor,  # int32 [B+1]: request b owns q[q_indptr[b]:q_indptr[b+1]]
    k_cache: Tensor,  # [pages,page_size,Hkv,D]
    v_cache: Tensor,
    page_table: Tensor,  # int32 [B,max_pages]
    kv_lens: Tensor,  # int32 [B], counting the query tokens
) -> Callable[[], Tensor]:
    """Causal attention of packed, ragged queries over a filled cache. Returns like q."""
    lengths = checks.paged(q, k_cache, v_cache, page_table, kv_lens)
    spans = checks.query_spans(q_indptr, batch=len(lengths), tokens=len(q))
    checks.causal(spans, lengths)
    out = q.new_empty(q.shape)
    cache = Cache(k_cache, v_cache, lengths, page_table)
    # With a batch stride of 0, packed tokens are addressed just as dense ones are.
    return prefill.plan(q.expand(len(lengths), *q.shape), spans, cache, out, causal=True)
