"""FlashInfer's MLA wrapper. `backend` is its own argument: auto is fa3 on Hopper, else fa2."""

from torch import Tensor

from sweeper import Run

from ..attention.problems import MlaDecodeProblem
from .appending import with_and_without_append
from .architectures import require_ampere, require_architecture
from .flashinfer_paging import page_list
from .flashinfer_wrappers import chosen, planned, workspace
from .limits import require_dtype
from .operands import empty_output, is_fp8, query_indptr, require_deepseek_latent


def _attention(p: MlaDecodeProblem, backend: str = "auto") -> Run:
    from flashinfer.mla import BatchMLAPagedAttentionWrapper

    _check(p, backend)
    wrapper = BatchMLAPagedAttentionWrapper(workspace(p.q.device), backend=backend)
    pages, (_, queries, heads, dim) = page_list(p), p.q.shape
    plan = planned(
        wrapper,
        *(query_indptr(p), pages.indptr, pages.indices, p.kv_lens),
        *(heads, p.latent_dim, dim - p.latent_dim, p.kv_cache.shape[1]),
        causal=queries > 1,
        sm_scale=p.scale,
        q_data_type=p.q.dtype,
        kv_data_type=p.kv_cache.dtype,
    )
    q, rotary_from = p.q.view(-1, heads, dim), [p.latent_dim]
    views = (*q.tensor_split(rotary_from, -1), *p.kv_cache.tensor_split(rotary_from, -1))
    scales = {"ckv_scale": p.k_scale, "kpe_scale": p.k_scale} if is_fp8(p) else {}
    out = empty_output(p)
    packed_out = out.flatten(0, 1)

    def call() -> Tensor:
        wrapper.run(*views, out=packed_out, **scales)
        return out

    return Run(call, detail=chosen(wrapper), plan=plan)


mla_decode, preappended = with_and_without_append(_attention)


def _check(p: MlaDecodeProblem, backend: str) -> None:
    require_dtype(p.q, "bf16", "fp16")
    require_deepseek_latent(p)
    require_ampere(p.q)
    if backend == "fa3":
        require_architecture(p.q, 9)
    if is_fp8(p):
        require_architecture(p.q, 9, feature="an fp8 cache")
        require_dtype(p.q, "bf16")
