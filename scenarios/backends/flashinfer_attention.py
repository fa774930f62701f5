"""FlashInfer's decode and prefill wrappers: planned here, run in the timed call.

`backend` is FlashInfer's own argument (auto, fa2, fa3, ...).
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sweeper import Run, Unsupported

from ..attention.problems import (
    DenseProblem,
    PagedDecodeProblem,
    PagedPrefillProblem,
    PagedProblem,
    Problem,
)
from . import flashinfer_sinks
from .appending import with_and_without_append
from .architectures import capability, require_architecture
from .flashinfer_paging import PageList, appender, page_list
from .flashinfer_wrappers import chosen, planned, require_heads, workspace
from .limits import require
from .operands import (
    ROUNDS_Q,
    arange,
    empty_output,
    head_dims,
    is_fp8,
    query_indptr,
    window_left,
)

# Up to here `auto` means fa2, which packs a query group into one tile and splits the keys.
# On Hopper FlashInfer would pick fa3, which does neither.
SHORT_QUERIES = 16
CUDA_CORE_GROUPS = (1, 2, 3, 4, 6, 8, 16)  # 0.7.8 has the last, and 0.6 does not


class Planned(NamedTuple):
    wrapper: Any
    plan: Callable[[], object]  # does the planning again
    detail: str


def _paged_decode(p: PagedDecodeProblem, backend: str = "auto", tensor_cores: bool = True) -> Run:
    _check(p, backend, tensor_cores)
    if _only_prefill_serves(p):
        return _paged_run(p, backend, _paged_prefill_wrapper(p, backend))
    pages, page_size = page_list(p), p.k_cache.shape[1]
    return _paged_run(p, backend, _decode_wrapper(p, pages, page_size, backend, tensor_cores))


paged_decode, preappended = with_and_without_append(_paged_decode, appender)


def paged_prefill(p: PagedPrefillProblem, backend: str = "auto") -> Run:
    _check(p, backend)
    return _paged_run(p, backend, _paged_prefill_wrapper(p, backend))


def dense(p: DenseProblem, backend: str = "auto", tensor_cores: bool = True) -> Run:
    """Requests are packed end to end: a view of most layouts, and a timed copy of the others."""
    from flashinfer import BatchPrefillWithRaggedKVCacheWrapper

    _check(p, backend, tensor_cores)
    batch, queries = p.q.shape[:2]
    if queries == 1 and not _only_prefill_serves(p) and not p.return_lse:
        return _dense_decode(p, backend, tensor_cores)
    require(tensor_cores, "its CUDA-core kernel only decodes")
    sizes = (arange(batch + 1, p.q) * p.k.shape[1], *_heads(p))
    causal = p.causal or queries == 1
    wrapper, plan, detail = _prefill_wrapper(
        BatchPrefillWithRaggedKVCacheWrapper, p, backend, sizes, causal
    )
    out, sinks = empty_output(p), flashinfer_sinks.arguments(p)
    packed_out = out.flatten(0, 1)

    def call() -> Tensor | tuple[Tensor, Tensor]:
        packed = (x.flatten(0, 1) for x in (p.q, p.k, p.v))
        if not p.return_lse:
            wrapper.run(*packed, *sinks, out=packed_out)
            return out
        _, lse = wrapper.run(*packed, *sinks, out=packed_out, return_lse=True)  # in base 2
        return out, lse.mul_(math.log(2)).view(out.shape[:-1]).mT

    return Run(call, detail=detail, plan=plan)


def _dense_decode(p: DenseProblem, backend: str, tensor_cores: bool) -> Run:
    batch, length = p.k.shape[:2]
    page_size = math.gcd(length, 16)  # it splits keys between pages only, so one page will not do
    count = length // page_size
    last_page_len = torch.full((batch,), page_size, dtype=torch.int32, device=p.q.device)
    pages = PageList(arange(batch + 1, p.q) * count, arange(batch * count, p.q), last_page_len)
    wrapper, plan, detail = _decode_wrapper(p, pages, page_size, backend, tensor_cores)
    paged, out = (-1, page_size, *p.k.shape[2:]), empty_output(p)
    q, packed_out = p.q[:, 0], out[:, 0]

    def call() -> Tensor:
        wrapper.run(q, (p.k.reshape(paged), p.v.reshape(paged)), out=packed_out)
        return out

    return Run(call, detail=detail, plan=plan)


def _paged_run(p: PagedProblem, backend: str, ready: Planned) -> Run:
    q_dtype, sinks = _q_dtype(p, backend), flashinfer_sinks.arguments(p)
    cache, out = (p.k_cache, p.v_cache), empty_output(p)  # else each call allocates and zeroes one
    return Run(
        lambda: ready.wrapper.run(p.q.to(q_dtype), cache, *sinks, v_scale=p.v_scale, out=out),
        detail=ready.detail,
        plan=ready.plan,
        lossy=ROUNDS_Q if q_dtype != p.q.dtype else None,
    )


def _decode_wrapper(
    p: Problem, pages: PageList, page_size: int, backend: str, tensor_cores: bool
) -> Planned:
    from flashinfer import BatchDecodeWithPagedKVCacheWrapper

    heads, kv_heads, dim = _heads(p)
    no_kernel = f"no CUDA-core kernel for groups of {heads // kv_heads}"
    require(tensor_cores or heads // kv_heads in CUDA_CORE_GROUPS, no_kernel)
    wrapper = BatchDecodeWithPagedKVCacheWrapper(
        workspace(p.q.device), kv_layout="NHD", use_tensor_cores=tensor_cores, backend=backend
    )
    try:
        plan = planned(wrapper, *pages, heads, kv_heads, dim, page_size, **_variant(p, backend))
    except RuntimeError as error:
        if "Unsupported group_size" in str(error):
            raise Unsupported(f"this FlashInfer has {no_kernel}") from error
        raise
    detail = f"{chosen(wrapper)}, tensor cores" if tensor_cores else "CUDA cores"
    return Planned(wrapper, plan, detail)


def _paged_prefill_wrapper(p: PagedProblem, backend: str) -> Planned:
    from flashinfer import BatchPrefillWithPagedKVCacheWrapper

    dim, v_dim = head_dims(p)
    if dim != v_dim:
        require(backend != "fa3", "on a paged cache, fa3 needs V to be as wide as K")
        backend = "fa2" if backend == "auto" else backend
    sizes = (*page_list(p), *_heads(p), p.k_cache.shape[1])
    return _prefill_wrapper(BatchPrefillWithPagedKVCacheWrapper, p, backend, sizes, causal=True)


def _prefill_wrapper(
    kind: type, p: Problem, backend: str, sizes: tuple[Any, ...], causal: bool
) -> Planned:
    rows = query_indptr(p)
    if backend == "auto" and rows.diff().max() <= SHORT_QUERIES:
        backend = "fa2"
    if backend == "auto" and p.sinks is not None:  # a custom kernel must name its family
        backend = "fa3" if capability(p.q)[0] == 9 and not is_fp8(p) else "fa2"
    custom = flashinfer_sinks.kernel(p, backend)
    wrapper = kind(workspace(p.q.device), kv_layout="NHD", backend=backend, **custom)
    options = {"head_dim_vo": p.v_head_dim, "causal": causal, **_variant(p, backend)}
    return Planned(wrapper, planned(wrapper, rows, *sizes, **options), chosen(wrapper))


def _variant(p: Problem, backend: str) -> dict[str, Any]:
    """The keywords that every wrapper's `plan` takes."""
    return {
        "window_left": window_left(p),
        "logits_soft_cap": p.softcap,
        "sm_scale": p.scale * p.k_scale,
        "q_data_type": _q_dtype(p, backend),
        "kv_data_type": p.kv[0].dtype,
        "o_data_type": p.q.dtype,
    }


def _check(p: Problem, backend: str, tensor_cores: bool = True) -> None:
    require_heads(p)
    require(p.sinks is None or not p.softcap, "its kernel for sinks has no soft cap")
    if backend == "fa3":
        require_architecture(p.q, 9)
        is_plain = p.sinks is None and not p.softcap
        require(is_plain or not is_fp8(p), "on an fp8 cache, fa3 has no soft cap and no sinks")
    if not tensor_cores:
        require(backend in ("auto", "fa2"), f"{backend} has no CUDA-core kernel")
        require(not _only_prefill_serves(p), "its CUDA-core kernel has no sinks or v_head_dim")


def _only_prefill_serves(p: Problem) -> bool:
    """On tensor cores the decode wrapper runs the prefill kernel too, but with fewer arguments."""
    dim, v_dim = head_dims(p)
    return p.sinks is not None or dim != v_dim


def _q_dtype(p: Problem, backend: str) -> torch.dtype:
    """fa3 multiplies in the cache's dtype. The others widen the cache to q's."""
    return p.kv[0].dtype if backend == "fa3" else p.q.dtype


def _heads(p: Problem) -> tuple[int, int, int]:
    return p.q.shape[-2], p.kv_heads, p.q.shape[-1]
