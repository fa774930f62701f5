"""How each version of FlashAttention spells a problem's variant, and which it lacks."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from ..attention.problems import PagedProblem, Problem
from .architectures import capability, require_architecture
from .limits import require, require_dtype, require_head_dim
from .operands import head_dims, is_fp8


def keywords(p: Problem, version: int) -> dict[str, Any]:
    options = {"softmax_scale": p.scale, "softcap": p.softcap or 0.0, **mask(p, version)}
    if p.sinks is not None:
        require(version == 4, f"FlashAttention {version} has no sinks")
        options["learnable_sink"] = p.sinks
    if isinstance(p, PagedProblem) and is_fp8(p):
        options |= _descales(p, version)
    return options


def mask(p: Problem, version: int) -> dict[str, Any]:
    options: dict[str, Any] = {}
    window = p.window
    if p.chunk and version == 3:
        options["attention_chunk"] = p.chunk
    elif p.chunk:
        require(version == 4, "FlashAttention 2 has no chunks")
        require(not p.softcap, "takes a soft cap or a chunk, not both")
        require_architecture(p.q, 9, 10, 11, feature="a chunk")
        # With a mask_mod it would visit every key. A window as long as the chunk skips most.
        options["score_mod"], window = (
            _hide_earlier_chunks(p.chunk),
            min(window or p.chunk, p.chunk),
        )
    if window:
        options["window_size"] = (window - 1, 0)
    return options


def check_head_dims(p: Problem, version: int) -> None:
    dim, v_dim = head_dims(p)
    no_kernel = f"no kernel for head_dim {dim} with v_head_dim {v_dim}"
    if version == 4 and capability(p.q)[0] in (10, 11):
        is_served = max(dim, v_dim) <= 128 or (dim, v_dim) in ((192, 128), (256, 256))
        require(is_served, f"on this GPU it has {no_kernel}")
    if dim == v_dim:
        return
    if version == 3:
        require_architecture(p.q, 9, feature="a v_head_dim of its own")
    takes = {
        2: False,
        3: (128 < dim <= 192 and 96 < v_dim <= 128)
        or (dim <= 64 and v_dim <= 512 and not is_fp8(p)),
        4: v_dim <= 256,
    }
    require(takes[version] and v_dim % 8 == 0, no_kernel)


def _descales(p: PagedProblem, version: int) -> dict[str, Any]:
    """It multiplies in fp8, so q is rounded too. That has no scale."""
    require(version > 2, "FlashAttention 2 takes no fp8 cache")
    require_architecture(p.q, 9 if version == 3 else 10, feature="an fp8 cache")
    require_dtype(p.q, "bf16")  # the only dtype of its output
    require_head_dim(p.q, range(16, 257, 16))
    shape = (len(p.kv_lens), p.k_cache.shape[2])
    k, v = (p.q.new_full(shape, scale, dtype=torch.float32) for scale in (p.k_scale, p.v_scale))
    if version == 3:
        return {"k_descale": k, "v_descale": v}
    from flash_attn.cute import TensorwiseScales

    return {"scales": TensorwiseScales(k=k, v=v)}


@cache
def _hide_earlier_chunks(chunk: int) -> Callable[..., Any]:
    from cutlass import cute

    def score_mod(scores, batch, head, q_idx, kv_idx, seqlen_info, aux_tensors):  # type: ignore[no-untyped-def]
        position = q_idx + (seqlen_info.seqlen_k - seqlen_info.seqlen_q)
        is_seen = kv_idx >= position - position % chunk
        return cute.where(is_seen, scores, cute.full_like(scores, -math.inf))

    jitted: Callable[..., Any] = cute.jit(score_mod)
    return jitted
