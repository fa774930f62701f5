"""vLLM's Triton unified attention and its Triton append, called as its TRITON_ATTN backend does.

The kernel reads the lengths on the device, so there is nothing to plan.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from sweeper import Run

from ..attention.paging import new_slots
from ..attention.problems import PagedDecodeProblem, PagedProblem
from .appending import Append, with_and_without_append
from .architectures import require_ampere
from .limits import require, require_dtype
from .operands import ROUNDS_Q, is_fp8, query_indptr, window_left

# As in vLLM 0.35: it splits the keys of short queries whose grid would have at most 128 blocks.
SPLIT_UP_TO_BLOCKS = 128
SPLIT_UP_TO_QUERIES = 8
SEGMENTS = 16


def paged_prefill(p: PagedProblem, segments: int = SEGMENTS) -> Run:
    from vllm.v1.attention.ops.triton_unified_attention import unified_attention

    if segments < 1 or segments.bit_count() != 1:
        raise ValueError(f"segments={segments} is not a power of 2")
    require_dtype(p.q, "bf16", "fp16")
    require(p.q.shape[-1] >= 32, f"takes head_dim 32 or more, not {p.q.shape[-1]}")
    require_ampere(p.q)
    out, q_indptr = torch.empty_like(p.q), query_indptr(p)
    most_queries = int(q_indptr.diff().max())
    attend = partial(
        unified_attention,
        k=p.k_cache,
        v=p.v_cache,
        out=out,
        cu_seqlens_q=q_indptr,
        max_seqlen_q=most_queries,
        seqused_k=p.kv_lens,
        max_seqlen_k=int(p.kv_lens.max()),
        softmax_scale=p.scale,
        causal=True,
        block_table=p.page_table,
        softcap=p.softcap or 0,
        sinks=p.sinks,
        **_mask(p),
        **_descales(p),
        **_split_kv(p, most_queries, segments),
    )

    def call() -> Tensor:
        attend(q=p.q.to(p.k_cache.dtype))  # vLLM rounds q for an fp8 cache
        return out

    return Run(call, lossy=ROUNDS_Q if is_fp8(p) else None)


def _mask(p: PagedProblem) -> dict[str, Any]:
    if not p.chunk:
        return {"window_size": (window_left(p), 0 if p.window else -1)}
    require(not p.window, "takes a window or a chunk, not both")
    return {"window_size": (p.chunk - 1, 0), "chunk_lookback": 0}


def _descales(p: PagedProblem) -> dict[str, Any]:
    if not is_fp8(p):
        return {"q_descale": None, "k_descale": None, "v_descale": None}
    from vllm.platforms import current_platform
    from vllm.v1.kv_cache_interface import KVQuantMode

    is_native = current_platform.fp8_dtype() == p.k_cache.dtype
    require(is_native and current_platform.has_device_capability(89), "this GPU has no e4m3")
    q, k, v = _scalars(p, 1.0, p.k_scale, p.v_scale)
    mode = KVQuantMode.FP8_PER_TENSOR  # in any other, it ignores the three
    return {"q_descale": q, "k_descale": k, "v_descale": v, "kv_quant_mode": mode}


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


def _appender(p: PagedDecodeProblem) -> Append:
    from vllm.v1.attention.ops.triton_reshape_and_cache_flash import triton_reshape_and_cache_flash

    tensors = (p.new_k, p.new_v, p.k_cache, p.v_cache, new_slots(p))
    stored_as = ("fp8" if is_fp8(p) else "auto", *_scalars(p, p.k_scale, p.v_scale))
    return partial(triton_reshape_and_cache_flash, *tensors, *stored_as)


def _scalars(p: PagedProblem, *values: float) -> list[Tensor]:
    return [p.q.new_full((), value, dtype=torch.float32) for value in values]


paged_decode, preappended = with_and_without_append(paged_prefill, _appender)
