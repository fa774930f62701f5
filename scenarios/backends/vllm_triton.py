"""vLLM's Triton unified attention and its Triton append, called as its TRITON_ATTN backend does.

The kernel reads the lengths on the device, so there is nothing to plan.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sweeper import Run

from ..attention.limits import require, require_ampere, require_dtype
from ..attention.paging import new_slots
from ..attention.problems import PagedDecodeProblem, PagedPrefillProblem, PagedProblem
from .appending import after_append, with_append

# As in vLLM 0.35: it splits the keys of short queries whose grid would have at most 128 blocks.
SPLIT_UP_TO_BLOCKS = 128
SPLIT_UP_TO_QUERIES = 8
SEGMENTS = 16


def paged_decode(p: PagedDecodeProblem, segments: int = SEGMENTS) -> Run:
    attend = _decode(p, segments)
    return with_append(_appender(p), attend)


def preappended(p: PagedDecodeProblem, segments: int = SEGMENTS) -> Run:
    attend = _decode(p, segments)
    return after_append(_appender(p), attend)


def paged_prefill(p: PagedPrefillProblem, segments: int = SEGMENTS) -> Run:
    return _attention(p, p.q_indptr, segments)


def _decode(p: PagedDecodeProblem, segments: int) -> Run:
    return _attention(p, torch.arange(len(p.q) + 1, dtype=torch.int32, device=p.q.device), segments)


def _attention(p: PagedProblem, q_indptr: Tensor, segments: int) -> Run:
    from vllm.v1.attention.ops.triton_unified_attention import unified_attention

    if segments < 1 or segments.bit_count() != 1:
        raise ValueError(f"segments={segments} is not a power of 2")
    require_dtype(p.q, "bf16", "fp16")
    require(p.q.shape[-1] >= 32, f"takes head_dim 32 or more, not {p.q.shape[-1]}")
    require_ampere(p.q)
    out, most_queries = torch.empty_like(p.q), int(q_indptr.diff().max())
    attend = partial(
        unified_attention,
        q=p.q,
        k=p.k_cache,
        v=p.v_cache,
        out=out,
        cu_seqlens_q=q_indptr,
        max_seqlen_q=most_queries,
        seqused_k=p.kv_lens,
        max_seqlen_k=int(p.kv_lens.max()),
        softmax_scale=p.q.shape[-1] ** -0.5,
        causal=True,
        window_size=(-1, -1),
        block_table=p.page_table,
        softcap=0,
        q_descale=None,
        k_descale=None,
        v_descale=None,
        **_split_kv(p, most_queries, segments),
    )

    def call() -> Tensor:
        attend()
        return out

    return Run(call)


def _split_kv(p: PagedProblem, most_queries: int, segments: int) -> dict[str, Any]:
    """The arguments without which it never splits the keys."""
    most_requests = SPLIT_UP_TO_BLOCKS // p.k_cache.shape[2]
    if len(p.kv_lens) > most_requests or most_queries > SPLIT_UP_TO_QUERIES:
        return {}
    tokens, heads, dim = p.q.shape
    scratch = partial(p.q.new_empty, dtype=torch.float32)
    return {
        "seq_threshold_3D": most_requests,
        "num_par_softmax_segments": segments,
        "softmax_segm_output": scratch((tokens, heads, segments, 1 << (dim - 1).bit_length())),
        "softmax_segm_max": scratch((tokens, heads, segments)),
        "softmax_segm_expsum": scratch((tokens, heads, segments)),
    }


def _appender(p: PagedDecodeProblem) -> Callable[[], object]:
    from vllm.v1.attention.ops.triton_reshape_and_cache_flash import triton_reshape_and_cache_flash

    scale = p.q.new_ones((), dtype=torch.float32)  # read only for an fp8 cache
    tensors = (p.new_k, p.new_v, p.k_cache, p.v_cache, new_slots(p))
    return partial(triton_reshape_and_cache_flash, *tensors, "auto", scale, scale)
