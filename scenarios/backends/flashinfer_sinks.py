"""Sinks in FlashInfer's prefill wrappers, whose usual kernels ignore `run(sinks=...)`.

This is the kernel of BatchAttentionWithAttentionSinkWrapper. That class takes only a paged cache,
and leaves the head_dim and the cache's dtype out of the name under which the kernel is compiled, so
a sweep's second model would run the first one's.
"""

from typing import Any

import torch

from ..attention.problems import Problem
from .operands import head_dims


def kernel(p: Problem, backend: str) -> dict[str, Any]:
    """More keywords for a wrapper's constructor."""
    if p.sinks is None:
        return {}
    from flashinfer.jit.attention.variants import attention_sink_decl

    q_dtype, kv_dtype, dims, windowed = p.q.dtype, p.kv[0].dtype, head_dims(p), bool(p.window)
    parts = ("attention_sink", backend, q_dtype, kv_dtype, *dims, windowed)
    name = "_".join(str(part).removeprefix("torch.") for part in parts)
    dtypes = (q_dtype, kv_dtype, q_dtype, torch.int32)  # then the output's and the indices'
    parameters = (["sink"], ["float"], ["sm_scale"], ["double"])
    source = ("AttentionSink", attention_sink_decl[backend])
    return {
        "jit_args": [name, *dtypes, *dims, *parameters, *source],
        "jit_kwargs": {"use_sliding_window": windowed},
    }


def arguments(p: Problem) -> tuple[Any, ...]:
    """More arguments for its `run`, after the keys and values."""
    return () if p.sinks is None else (p.sinks, p.scale * p.k_scale)
