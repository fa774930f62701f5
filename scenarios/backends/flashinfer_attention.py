"""FlashInfer's batch wrappers: planned here, run in the timed call.

`backend` is FlashInfer's own argument (auto, fa2, fa3, ...). Lengths never change after planning,
so the wrappers' `use_cuda_graph`, which pads the plan for re-planning, stays off.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from sweeper import Run

from ..attention.limits import require, require_dtype, require_head_dim
from ..attention.paging import indptr
from ..attention.problems import DenseProblem, PagedDecodeProblem, PagedPrefillProblem, PagedProblem

WORKSPACE_BYTES = 384 * 2**20  # fa2 prefill with many heads outgrows the recommended 128 MiB
# Up to here `auto` means fa2, which packs a query group into one tile and splits the keys.
# On Hopper FlashInfer would pick fa3, which does neither.
SHORT_QUERIES = 16
CUDA_CORE_GROUPS = (1, 2, 3, 4, 6, 8)

Pages = tuple[Tensor, Tensor, Tensor]  # indptr (in pages), indices, last_page_len


def paged_decode(p: PagedDecodeProblem, backend: str = "auto", tensor_cores: bool = True) -> Run:
    append, attend = _append_and_attend(p, backend, tensor_cores)

    def call() -> Any:
        append()
        return attend()

    return Run(call, detail=attend.detail)


def preappended(p: PagedDecodeProblem, backend: str = "auto", tensor_cores: bool = True) -> Run:
    append, attend = _append_and_attend(p, backend, tensor_cores)
    append()
    return attend


def paged_prefill(p: PagedPrefillProblem, backend: str = "auto") -> Run:
    import flashinfer

    _check(p.q)
    backend = _prefill_backend(backend, int(p.q_indptr.diff().max()))
    wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(
        _workspace(p.q.device), kv_layout="NHD", backend=backend
    )
    geometry = (*_heads(p.q, p.k_cache), p.k_cache.shape[1])
    wrapper.plan(p.q_indptr, *_pages(p), *geometry, causal=True, q_data_type=p.q.dtype)
    out = torch.empty_like(p.q)  # else each call allocates and zeroes one
    return Run(lambda: wrapper.run(p.q, (p.k_cache, p.v_cache), out=out), detail=_chosen(wrapper))


def dense(p: DenseProblem, backend: str = "auto", tensor_cores: bool = True) -> Run:
    """Requests are packed end to end: a view of most layouts, and a timed copy of the others."""
    import flashinfer

    _check(p.q)
    (batch, queries), keys = p.q.shape[:2], p.k.shape[1]
    if queries == 1:
        return _dense_decode(p, backend, tensor_cores)
    wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(
        _workspace(p.q.device), kv_layout="NHD", backend=_prefill_backend(backend, queries)
    )
    starts = _arange(batch + 1, p.q)
    wrapper.plan(
        starts * queries, starts * keys, *_heads(p.q, p.k), causal=p.causal, q_data_type=p.q.dtype
    )
    out = p.q.new_empty(p.q.shape)
    packed_out = out.flatten(0, 1)

    def call() -> Tensor:
        wrapper.run(p.q.flatten(0, 1), p.k.flatten(0, 1), p.v.flatten(0, 1), out=packed_out)
        return out

    return Run(call, detail=_chosen(wrapper))


def _dense_decode(p: DenseProblem, backend: str, tensor_cores: bool) -> Run:
    batch, keys = p.k.shape[:2]
    page_size = math.gcd(keys, 16)  # it splits keys between pages only, so one page will not do
    count = keys // page_size
    last_page_len = torch.full((batch,), page_size, dtype=torch.int32, device=p.q.device)
    pages = (_arange(batch + 1, p.q) * count, _arange(batch * count, p.q), last_page_len)
    wrapper, detail = _plan_decode(p.q, p.k, pages, page_size, backend, tensor_cores)
    paged, out = (-1, page_size, *p.k.shape[2:]), p.q.new_empty(p.q.shape)
    q, packed_out = p.q[:, 0], out[:, 0]

    def call() -> Tensor:
        wrapper.run(q, (p.k.reshape(paged), p.v.reshape(paged)), out=packed_out)
        return out

    return Run(call, detail=detail)


def _append_and_attend(
    p: PagedDecodeProblem, backend: str, tensor_cores: bool
) -> tuple[Callable[[], None], Run]:
    import flashinfer

    _check(p.q)
    starts, indices, last_page_len = pages = _pages(p)
    wrapper, detail = _plan_decode(p.q, p.k_cache, pages, p.k_cache.shape[1], backend, tensor_cores)
    requests, positions = _arange(len(p.q), p.q), p.kv_lens - 1
    caches, out = (p.k_cache, p.v_cache), torch.empty_like(p.q)

    def append() -> None:
        flashinfer.append_paged_kv_cache(
            p.new_k, p.new_v, requests, positions, caches, indices, starts, last_page_len
        )

    return append, Run(lambda: wrapper.run(p.q, caches, out=out), detail=detail)


def _plan_decode(
    q: Tensor, k: Tensor, pages: Pages, page_size: int, backend: str, tensor_cores: bool
) -> tuple[Any, str]:
    import flashinfer

    group = q.shape[-2] // k.shape[-2]
    require(tensor_cores or group in CUDA_CORE_GROUPS, f"no CUDA-core kernel for groups of {group}")
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
        _workspace(q.device), kv_layout="NHD", use_tensor_cores=tensor_cores, backend=backend
    )
    wrapper.plan(*pages, *_heads(q, k), page_size, q_data_type=q.dtype, kv_data_type=q.dtype)
    return wrapper, f"{_chosen(wrapper)}, tensor cores" if tensor_cores else "CUDA cores"


def _check(q: Tensor) -> None:
    require_dtype(q, "bf16", "fp16")
    require_head_dim(q, (64, 128, 256))


def _pages(p: PagedProblem) -> Pages:
    last, page_size = p.kv_lens - 1, p.k_cache.shape[1]
    counts = last // page_size + 1
    owned = _arange(p.page_table.shape[1], p.q) < counts[:, None]
    return indptr(counts), p.page_table[owned], last % page_size + 1


def _prefill_backend(asked: str, most_queries: int) -> str:
    return "fa2" if asked == "auto" and most_queries <= SHORT_QUERIES else asked


def _chosen(wrapper: Any) -> str:
    """What `auto` became. Only the decode wrapper of later releases says so in public."""
    return str(getattr(wrapper, "resolved_backend", None) or getattr(wrapper, "_backend", "auto"))


def _heads(q: Tensor, k: Tensor) -> tuple[int, int, int]:
    return q.shape[-2], k.shape[-2], q.shape[-1]


def _arange(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=torch.int32, device=like.device)


@cache
def _workspace(device: torch.device) -> Tensor:
    return torch.zeros(WORKSPACE_BYTES, dtype=torch.uint8, device=device)
