"""FlashAttention 2, 3 and 4. `version` says which; all align a causal mask bottom-right."""

from collections.abc import Callable
from importlib import import_module, metadata
from typing import Any

import torch
from torch import Tensor

from sweeper import Unavailable

from ..attention.limits import require, require_ampere, require_dtype, require_head_dim
from ..attention.paging import appender, indptr
from ..attention.problems import DenseProblem, PagedDecodeProblem, PagedPrefillProblem, PagedProblem

MODULES = {2: "flash_attn.flash_attn_interface", 3: "flash_attn_interface", 4: "flash_attn.cute"}

Call = Callable[[], Tensor]


def dense(p: DenseProblem, version: int) -> Call:
    flash = _library(p.q, version)
    if p.q.shape[1] == 1 and version < 4:  # the entry point that splits the keys
        return lambda: _output(flash.flash_attn_with_kvcache(p.q, p.k, p.v))
    return lambda: _output(flash.flash_attn_func(p.q, p.k, p.v, causal=p.causal))


def paged_decode(p: PagedDecodeProblem, version: int) -> Call:
    flash = _library(p.q, version)
    if version == 4:  # it has no append of its own
        starts = torch.arange(len(p.q) + 1, dtype=torch.int32, device=p.q.device)
        append, attend = appender(p), _ragged(flash, version, p, starts)

        def call() -> Tensor:
            append()
            return attend()

        return call

    inputs = (p.q[:, None], p.k_cache, p.v_cache)
    options = _table(p, version) | {"k": p.new_k[:, None], "v": p.new_v[:, None]}
    options["cache_seqlens"] = p.kv_lens - 1  # before the append
    return lambda: _output(flash.flash_attn_with_kvcache(*inputs, **options))[:, 0]


def paged_prefill(p: PagedPrefillProblem, version: int) -> Call:
    return _ragged(_library(p.q, version), version, p, p.q_indptr)


def _ragged(flash: Any, version: int, p: PagedProblem, q_indptr: Tensor) -> Call:
    options = _table(p, version) | {"causal": True, "cu_seqlens_q": q_indptr}
    options["max_seqlen_q"] = int(q_indptr.diff().max())
    if version == 3:
        attend, options["cache_seqlens"] = flash.flash_attn_with_kvcache, p.kv_lens
    else:
        attend, options["max_seqlen_k"] = flash.flash_attn_varlen_func, int(p.kv_lens.max())
        options |= {"cu_seqlens_k": indptr(p.kv_lens)} if version == 2 else {"seqused_k": p.kv_lens}
    return lambda: _output(attend(p.q, p.k_cache, p.v_cache, **options))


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
    if version == 4 and q.is_cuda and torch.cuda.get_device_capability(q.device)[0] == 10:
        require(not 128 < q.shape[-1] < 256, "on this GPU it takes head_dim up to 128, or 256")
    return import_module(MODULES[version])


def _output(result: Tensor | tuple[Tensor, ...]) -> Tensor:
    """Version 4, and early releases of 3, return (out, lse)."""
    return result[0] if isinstance(result, tuple) else result
