"""FlashAttention 2, 3 and 4. `version` says which; all align a causal mask bottom-right."""

from collections.abc import Callable
from functools import partial
from importlib import import_module, metadata
from typing import Any

import torch
from torch import Tensor

from sweeper import Run, Unavailable, Unsupported

from ..attention.limits import require, require_ampere, require_dtype, require_head_dim
from ..attention.paging import appender, indptr
from ..attention.problems import DenseProblem, PagedDecodeProblem, PagedPrefillProblem, PagedProblem
from .appending import after_append, with_append
from .architectures import require_architecture

MODULES = {2: "flash_attn.flash_attn_interface", 3: "flash_attn_interface", 4: "flash_attn.cute"}
# The library chooses how to split the keys. Only flash_attn_with_kvcache does so by default.
AUTOMATIC_SPLITS = {"num_splits": 0}

Plan = Callable[[], Tensor]


def dense(p: DenseProblem, version: int) -> Run:
    flash = _library(p.q, version)
    if p.q.shape[1] == 1 and version < 4:  # the entry point made for decoding
        return Run(_call(flash.flash_attn_with_kvcache, p.q, p.k, p.v))
    splits = AUTOMATIC_SPLITS if version > 2 else {}
    return Run(_call(flash.flash_attn_func, p.q, p.k, p.v, causal=p.causal, **splits))


def paged_decode(p: PagedDecodeProblem, version: int) -> Run:
    if version == 4:  # it has no append of its own
        attend = _decode(p, version)
        return with_append(appender(p), attend)

    flash, cached, plan = _library(p.q, version), p.kv_lens - 1, None
    options = _table(p, version) | {"k": p.new_k[:, None], "v": p.new_v[:, None]}
    options["cache_seqlens"] = cached  # before the append
    if version == 3:
        plan = _scheduler(flash, p, cached, most_queries=1, max_seqlen_k_new=1)
        # For one query the mask changes nothing, but it selects the tile that engines decode with.
        options |= {"causal": True, "scheduler_metadata": plan()}
    call = _call(flash.flash_attn_with_kvcache, p.q[:, None], p.k_cache, p.v_cache, **options)
    return Run(lambda: call()[:, 0], plan=plan)


def preappended(p: PagedDecodeProblem, version: int) -> Run:
    attend = _decode(p, version)
    return after_append(appender(p), attend)


def paged_prefill(p: PagedPrefillProblem, version: int) -> Run:
    return _ragged(p, p.q_indptr, version)


def _decode(p: PagedDecodeProblem, version: int) -> Run:
    return _ragged(p, torch.arange(len(p.q) + 1, dtype=torch.int32, device=p.q.device), version)


def _ragged(p: PagedProblem, q_indptr: Tensor, version: int) -> Run:
    flash, most_queries = _library(p.q, version), int(q_indptr.diff().max())
    inputs = (p.q, p.k_cache, p.v_cache)
    options = _table(p, version) | {"causal": True, "cu_seqlens_q": q_indptr}
    options["max_seqlen_q"] = most_queries
    if version == 3:
        plan = _scheduler(flash, p, p.kv_lens, most_queries, cu_seqlens_q=q_indptr)
        options |= {"cache_seqlens": p.kv_lens, "scheduler_metadata": plan()}
        return Run(_call(flash.flash_attn_with_kvcache, *inputs, **options), plan=plan)
    options["max_seqlen_k"] = int(p.kv_lens.max())
    if version == 2:
        options["cu_seqlens_k"] = indptr(p.kv_lens)
    else:
        # It gets no schedule: SM90 reads none, and on SM100 one rules out its SwapAB decode kernel.
        options |= {"seqused_k": p.kv_lens, **AUTOMATIC_SPLITS}
    return Run(_call(flash.flash_attn_varlen_func, *inputs, **options))


def _scheduler(flash: Any, p: PagedProblem, cached: Tensor, most_queries: int, **more: Any) -> Plan:
    """Makes version 3's tile schedule, which it would otherwise make inside every call."""
    page_size, kv_heads, dim = p.k_cache.shape[1:]
    # The call takes the table's width for the longest request, and the two must split alike.
    most_keys = p.page_table.shape[1] * page_size
    sizes = (len(cached), most_queries, most_keys, p.q.shape[1], kv_heads, dim)
    options = {"qkv_dtype": p.q.dtype, "page_size": page_size, "causal": True}
    return partial(flash.get_scheduler_metadata, *sizes, cached, **options, **more)


def _table(p: PagedProblem, version: int) -> dict[str, Any]:
    page_size = p.k_cache.shape[1]
    if version == 2:
        require(page_size % 256 == 0, f"takes a page_size of 256 or a multiple, not {page_size}")
        return {"block_table": p.page_table}
    if version == 4:
        require_head_dim(p.q, range(16, 257, 16))
    return {"page_table": p.page_table}


def _library(q: Tensor, version: int) -> Any:
    if version == 4 and not any(metadata.distributions(name="flash-attn-4")):
        # FlashAttention 2 brings an early flash_attn.cute of its own.
        raise Unavailable("flash-attn-4 is not installed: pip install --pre flash-attn-4")
    require_dtype(q, "bf16", "fp16")
    require_head_dim(q, range(8, 257, 8))
    require_ampere(q)
    if version == 3:
        require_architecture(q, 8, 9)
    if version == 4 and q.is_cuda and torch.cuda.get_device_capability(q.device)[0] == 10:
        require(not 128 < q.shape[-1] < 256, "on this GPU it takes head_dim up to 128, or 256")
    return import_module(MODULES[version])


def _call(function: Callable[..., Any], *inputs: Tensor, **options: Any) -> Callable[[], Tensor]:
    def call() -> Tensor:
        try:
            result = function(*inputs, **options)
        except RuntimeError as error:
            if "build does not support" in str(error):  # version 3 can be built without a feature
                raise Unsupported(str(error).splitlines()[0]) from error
            raise
        # Version 4, and early releases of 3, return (out, lse).
        out: Tensor = result[0] if isinstance(result, tuple) else result
        return out

    return call
