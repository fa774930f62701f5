"""FlashInfer's batch wrappers: planned here, run in the timed call.

`backend` is FlashInfer's own argument (auto, fa2, fa3, ...). Lengths never change after planning,
so the wrappers' `use_cuda_graph`, which pads the plan for new lengths, stays off.
"""

import math
from collections.abc import Callable
from copy import copy
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from sweeper import Run, Unsupported

from ..attention.limits import require, require_dtype, require_head_dim
from ..attention.problems import DenseProblem, PagedDecodeProblem, PagedPrefillProblem
from .appending import after_append, with_append
from .architectures import require_architecture
from .flashinfer_paging import HEAD_DIMS, PageList, appender, arange, page_list

WORKSPACE_BYTES = 384 * 2**20  # fa2 prefill with many heads outgrows the recommended 128 MiB
# Up to here `auto` means fa2, which packs a query group into one tile and splits the keys.
# On Hopper FlashInfer would pick fa3, which does neither.
SHORT_QUERIES = 16
CUDA_CORE_GROUPS = (1, 2, 3, 4, 6, 8, 16)  # 0.7.8 has the last, and 0.6 does not


def paged_decode(p: PagedDecodeProblem, backend: str = "auto", tensor_cores: bool = True) -> Run:
    attend = _paged_decode(p, backend, tensor_cores)
    return with_append(appender(p), attend)


def preappended(p: PagedDecodeProblem, backend: str = "auto", tensor_cores: bool = True) -> Run:
    attend = _paged_decode(p, backend, tensor_cores)
    return after_append(appender(p), attend)


def paged_prefill(p: PagedPrefillProblem, backend: str = "auto") -> Run:
    import flashinfer

    _check(p.q, backend)
    backend = _prefill_backend(backend, int(p.q_indptr.diff().max()))
    wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(
        workspace(p.q.device), kv_layout="NHD", backend=backend
    )
    batch = (p.q_indptr, *page_list(p), *_heads(p.q, p.k_cache), p.k_cache.shape[1])
    plan = _plan(wrapper, *batch, causal=True, q_data_type=p.q.dtype)
    out = torch.empty_like(p.q)  # else each call allocates and zeroes one
    call = partial(wrapper.run, p.q, (p.k_cache, p.v_cache), out=out)
    return Run(call, detail=_chosen(wrapper), plan=plan)


def dense(p: DenseProblem, backend: str = "auto", tensor_cores: bool = True) -> Run:
    """Requests are packed end to end: a view of most layouts, and a timed copy of the others."""
    import flashinfer

    _check(p.q, backend)
    (batch, queries), keys = p.q.shape[:2], p.k.shape[1]
    if queries == 1:
        return _dense_decode(p, backend, tensor_cores)
    require(tensor_cores, "its CUDA-core kernel only decodes")
    wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(
        workspace(p.q.device), kv_layout="NHD", backend=_prefill_backend(backend, queries)
    )
    starts = arange(batch + 1, p.q)
    sizes = (starts * queries, starts * keys, *_heads(p.q, p.k))
    plan = _plan(wrapper, *sizes, causal=p.causal, q_data_type=p.q.dtype)
    out = p.q.new_empty(p.q.shape)
    packed_out = out.flatten(0, 1)

    def call() -> Tensor:
        wrapper.run(p.q.flatten(0, 1), p.k.flatten(0, 1), p.v.flatten(0, 1), out=packed_out)
        return out

    return Run(call, detail=_chosen(wrapper), plan=plan)


@cache
def workspace(device: torch.device) -> Tensor:
    """Scratch for split-KV. Calls run one after another, so all of them can share it."""
    return torch.zeros(WORKSPACE_BYTES, dtype=torch.uint8, device=device)


def _dense_decode(p: DenseProblem, backend: str, tensor_cores: bool) -> Run:
    batch, keys = p.k.shape[:2]
    page_size = math.gcd(keys, 16)  # it splits keys between pages only, so one page will not do
    count = keys // page_size
    last_page_len = torch.full((batch,), page_size, dtype=torch.int32, device=p.q.device)
    pages = PageList(arange(batch + 1, p.q) * count, arange(batch * count, p.q), last_page_len)
    wrapper, plan, detail = _decode_wrapper(p.q, p.k, pages, page_size, backend, tensor_cores)
    paged, out = (-1, page_size, *p.k.shape[2:]), p.q.new_empty(p.q.shape)
    q, packed_out = p.q[:, 0], out[:, 0]

    def call() -> Tensor:
        wrapper.run(q, (p.k.reshape(paged), p.v.reshape(paged)), out=packed_out)
        return out

    return Run(call, detail=detail, plan=plan)


def _paged_decode(p: PagedDecodeProblem, backend: str, tensor_cores: bool) -> Run:
    _check(p.q, backend)
    pages, page_size = page_list(p), p.k_cache.shape[1]
    wrapper, plan, detail = _decode_wrapper(p.q, p.k_cache, pages, page_size, backend, tensor_cores)
    call = partial(wrapper.run, p.q, (p.k_cache, p.v_cache), out=torch.empty_like(p.q))
    return Run(call, detail=detail, plan=plan)


def _decode_wrapper(
    q: Tensor, k: Tensor, pages: PageList, page_size: int, backend: str, tensor_cores: bool
) -> tuple[Any, Callable[[], object], str]:
    """A planned wrapper, the function that plans it again, and the kernel that it chose."""
    import flashinfer

    group = q.shape[-2] // k.shape[-2]
    no_kernel = f"no CUDA-core kernel for groups of {group}"
    require(tensor_cores or group in CUDA_CORE_GROUPS, no_kernel)
    require(tensor_cores or backend in ("auto", "fa2"), f"{backend} has no CUDA-core kernel")
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
        workspace(q.device), kv_layout="NHD", use_tensor_cores=tensor_cores, backend=backend
    )
    dtypes = {"q_data_type": q.dtype, "kv_data_type": q.dtype}
    try:
        plan = _plan(wrapper, *pages, *_heads(q, k), page_size, **dtypes)
    except RuntimeError as error:
        if "Unsupported group_size" in str(error):
            raise Unsupported(f"this FlashInfer has {no_kernel}") from error
        raise
    return wrapper, plan, f"{_chosen(wrapper)}, tensor cores" if tensor_cores else "CUDA cores"


def _plan(wrapper: Any, *batch: Any, **options: Any) -> Callable[[], object]:
    """Plans `wrapper`, and returns a function that does the same work again.

    That one plans a copy: `plan` replaces index tensors whose addresses a captured graph holds.
    """
    wrapper.plan(*batch, **options)
    return partial(copy(wrapper).plan, *batch, **options)


def _check(q: Tensor, backend: str) -> None:
    require_dtype(q, "bf16", "fp16")
    require_head_dim(q, HEAD_DIMS)
    if backend == "fa3":
        require_architecture(q, 9)


def _prefill_backend(asked: str, most_queries: int) -> str:
    return "fa2" if asked == "auto" and most_queries <= SHORT_QUERIES else asked


def _chosen(wrapper: Any) -> str:
    """What `auto` became. Only the decode wrapper of later releases says so in public."""
    return str(getattr(wrapper, "resolved_backend", None) or getattr(wrapper, "_backend", "auto"))


def _heads(q: Tensor, k: Tensor) -> tuple[int, int, int]:
    return q.shape[-2], k.shape[-2], q.shape[-1]
