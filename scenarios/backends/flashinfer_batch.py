"""FlashInfer's BatchAttention: one persistent kernel for any mix of decodes and prompts."""

from functools import partial

import torch
from torch import Tensor

from sweeper import Run

from ..attention.limits import require_ampere, require_dtype, require_head_dim
from ..attention.problems import PagedDecodeProblem, PagedPrefillProblem, PagedProblem
from .appending import after_append, with_append
from .flashinfer_attention import workspace
from .flashinfer_paging import HEAD_DIMS, appender, arange, page_list


def paged_decode(p: PagedDecodeProblem) -> Run:
    attend = _attention(p, arange(len(p.q) + 1, p.q), causal=False)
    return with_append(appender(p), attend)


def preappended(p: PagedDecodeProblem) -> Run:
    attend = _attention(p, arange(len(p.q) + 1, p.q), causal=False)
    return after_append(appender(p), attend)


def paged_prefill(p: PagedPrefillProblem) -> Run:
    return _attention(p, p.q_indptr, causal=True)


def _attention(p: PagedProblem, q_indptr: Tensor, causal: bool) -> Run:
    from flashinfer import BatchAttention

    require_dtype(p.q, "bf16", "fp16")
    require_head_dim(p.q, HEAD_DIMS)
    require_ampere(p.q)
    wrapper = BatchAttention(kv_layout="NHD", device=p.q.device)
    wrapper.float_workspace_buffer = workspace(p.q.device)  # else 384 MiB for each copy of inputs
    pages, (page_size, kv_heads, dim) = page_list(p), p.k_cache.shape[1:]
    batch = (q_indptr, pages.indptr, pages.indices, p.kv_lens)
    geometry = (p.q.shape[1], kv_heads, dim, dim, page_size)
    dtypes = {"q_data_type": p.q.dtype, "kv_data_type": p.q.dtype}
    plan = partial(wrapper.plan, *batch, *geometry, causal=causal, **dtypes)
    plan()
    out, lse = torch.empty_like(p.q), p.q.new_empty(p.q.shape[:2], dtype=torch.float32)
    return Run(lambda: wrapper.run(p.q, (p.k_cache, p.v_cache), out=out, lse=lse)[0], plan=plan)
