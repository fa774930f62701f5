"""FlashInfer's BatchAttention: one persistent kernel for any mix of decodes and prompts."""

from functools import partial

import torch
from torch import Tensor

from sweeper import Run

from ..attention.problems import PagedPrefillProblem, PagedProblem
from .appending import with_and_without_append
from .architectures import processors, require_ampere
from .flashinfer_paging import appender, page_list
from .flashinfer_wrappers import WORKSPACE_BYTES, require_heads, workspace
from .operands import empty_output, head_dims, query_indptr


def paged_prefill(p: PagedProblem) -> Run:
    from flashinfer import BatchAttention

    require_heads(p)
    require_ampere(p.q)
    wrapper = BatchAttention(kv_layout="NHD", device=p.q.device)
    wrapper.float_workspace_buffer = _workspace(p)  # else 384 MiB for each copy of the inputs
    pages, (page_size, kv_heads) = page_list(p), p.k_cache.shape[1:3]
    cap = p.softcap or 0.0  # `plan` compiles it in, and `run` gives its value
    plan = partial(
        wrapper.plan,
        *(query_indptr(p), pages.indptr, pages.indices, p.kv_lens),
        *(p.q.shape[1], kv_heads, *head_dims(p), page_size),
        causal=isinstance(p, PagedPrefillProblem),
        sm_scale=p.scale,
        logits_soft_cap=cap,
        q_data_type=p.q.dtype,
        kv_data_type=p.k_cache.dtype,
    )
    plan()
    attend = partial(
        wrapper.run,
        p.q,
        (p.k_cache, p.v_cache),
        out=empty_output(p),
        lse=p.q.new_empty(p.q.shape[:2], dtype=torch.float32),
        k_scale=p.k_scale,
        v_scale=p.v_scale,
        logits_soft_cap=cap,
    )
    return Run(lambda: attend()[0], plan=plan)


paged_decode, preappended = with_and_without_append(paged_prefill, appender)


def _workspace(p: PagedProblem) -> Tensor:
    """Its planner wants 576 rows of partial results for each program and KV head."""
    programs = processors(p.q) * (2 if p.v_head_dim < 256 else 1)
    needed = 576 * programs * p.kv_heads * (2 * p.v_head_dim + 4)
    if needed < WORKSPACE_BYTES:
        return workspace(p.q.device)
    return workspace(p.q.device, 1 << needed.bit_length())  # few sizes, as each is kept
