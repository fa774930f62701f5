"""FlashAttention 2, 3 and 4. `version` says which; all align a causal mask bottom-right.

`num_splits` is the most parts into which version 3 splits a request's keys. With 0 the library
chooses. Version 4 always gets 0, as it cannot split on Hopper.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module, metadata
from typing import Any

from torch import Tensor

from sweeper import Run, Unavailable, Unsupported

from ..attention.paging import indptr
from ..attention.problems import (
    DenseProblem,
    MlaDecodeProblem,
    PagedDecodeProblem,
    PagedProblem,
    Problem,
)
from . import flash_variants
from .appending import with_and_without_append
from .architectures import require_ampere, require_architecture
from .limits import require, require_dtype, require_head_dim
from .operands import ROUNDS_Q, is_fp8, query_indptr, require_deepseek_latent

MODULES = {2: "flash_attn.flash_attn_interface", 3: "flash_attn_interface", 4: "flash_attn.cute"}
MOST_SPLITS = 256
# What version 3 says when it was built without a feature, or without the wider heads.
NOT_BUILT = ("build does not support", "only supports head dimension at most")

Plan = Callable[[], Tensor]


def dense(p: DenseProblem, version: int, num_splits: int = 0) -> Run:
    flash, options = _library(p, version), flash_variants.keywords(p, version)
    options |= {"causal": p.causal or p.is_local, **_splits(version, num_splits)}
    if p.return_lse:
        options["return_lse" if version == 4 else "return_attn_probs"] = True
        return Run(lambda: _if_built(flash.flash_attn_func, p.q, p.k, p.v, **options)[:2])
    if p.q.shape[1] == 1 and version < 4 and not p.q.requires_grad:  # made for decoding
        return Run(partial(_call, flash.flash_attn_with_kvcache, p.q, p.k, p.v, **options))
    return Run(partial(_call, flash.flash_attn_func, p.q, p.k, p.v, **options))


def paged_prefill(p: PagedProblem, version: int, num_splits: int = 0) -> Run:
    """Also the attention of a decode, whose requests have one query each."""
    flash, q_indptr, plan = _library(p, version), query_indptr(p), None
    most_queries = int(q_indptr.diff().max())
    options = _paged_keywords(p, version, num_splits)
    options |= {"causal": True, "cu_seqlens_q": q_indptr, "max_seqlen_q": most_queries}
    if version == 2:
        options |= {"max_seqlen_k": int(p.kv_lens.max()), "cu_seqlens_k": indptr(p.kv_lens)}
    elif version == 3:
        plan = _scheduler(flash, p, p.kv_lens, most_queries, num_splits, cu_seqlens_q=q_indptr)
        options |= {"cache_seqlens": p.kv_lens, "scheduler_metadata": _call(plan)}
    else:
        # It gets no schedule: SM90 reads none, and on SM100 one rules out its SwapAB decode kernel.
        options |= {"max_seqlen_k": int(p.kv_lens.max()), "seqused_k": p.kv_lens}
    attend = flash.flash_attn_with_kvcache if version == 3 else flash.flash_attn_varlen_func
    return Run(
        lambda: _call(attend, p.q.to(p.k_cache.dtype), p.k_cache, p.v_cache, **options),
        plan=plan,
        plan_on_device=True,
        lossy=ROUNDS_Q if is_fp8(p) else None,
    )


_append_then_attend, preappended = with_and_without_append(paged_prefill)


def paged_decode(p: PagedDecodeProblem, version: int, num_splits: int = 0) -> Run:
    if version == 4 or is_fp8(p):  # 4 has no append of its own, and that of 3 cannot quantise
        return _append_then_attend(p, version, num_splits)

    flash, cached, plan = _library(p, version), p.kv_lens - 1, None
    options = _paged_keywords(p, version, num_splits)
    options |= {"k": p.new_k[:, None], "v": p.new_v[:, None]}
    options["cache_seqlens"] = cached  # before the append
    if version == 3:
        plan = _scheduler(flash, p, cached, 1, num_splits, max_seqlen_k_new=1)
        # For one query the mask changes nothing, but it selects the tile that engines decode with.
        options |= {"causal": True, "scheduler_metadata": _call(plan)}
    attend = partial(_call, flash.flash_attn_with_kvcache, p.q[:, None], p.k_cache, p.v_cache)
    return Run(lambda: attend(**options)[:, 0], plan=plan, plan_on_device=True)


def _mla_attention(p: MlaDecodeProblem, version: int, num_splits: int = 0) -> Run:
    """The rotary parts are its q and K. It adds the product of `qv` with V, the latent."""
    require(version == 3, "only FlashAttention 3 serves mla_decode here")
    require_dtype(p.q, "bf16", "fp16")
    require_deepseek_latent(p)
    require_architecture(p.q, 9)
    require(not is_fp8(p), "its MLA kernel takes no fp8 cache")
    flash = import_module(MODULES[3])
    (q_latent, q_rope), (latent, k_rope) = (
        x.tensor_split([p.latent_dim], -1) for x in (p.q, p.k_cache)
    )
    options = _table(p, version) | _splits(version, num_splits)
    options |= {"qv": q_latent, "softmax_scale": p.scale, "causal": True}
    plan = _scheduler(flash, p, p.kv_lens, p.q.shape[1], num_splits, dim=q_rope.shape[-1])
    options |= {"cache_seqlens": p.kv_lens, "scheduler_metadata": _call(plan)}
    attend = partial(_call, flash.flash_attn_with_kvcache, q_rope, k_rope, latent, **options)
    return Run(attend, plan=plan, plan_on_device=True)


# As in the engines, the append is a launch of its own: its fused one would rule out TMA.
mla_decode, mla_preappended = with_and_without_append(_mla_attention)


def _scheduler(
    flash: Any,
    p: PagedProblem,
    cached: Tensor,
    most_queries: int,
    num_splits: int,
    dim: int = 0,
    **more: Any,
) -> Plan:
    """Makes version 3's tile schedule, which it would otherwise make inside every call."""
    page_size, kv_heads = p.k_cache.shape[1:3]
    # The call takes the table's width for the longest request, and the two must split alike.
    most_keys = p.page_table.shape[1] * page_size
    return partial(
        flash.get_scheduler_metadata,
        *(len(cached), most_queries, most_keys, p.q.shape[-2], kv_heads, dim or p.q.shape[-1]),
        cached,
        qkv_dtype=p.k_cache.dtype,
        headdim_v=p.v_head_dim,
        page_size=page_size,
        causal=True,
        has_softcap=bool(p.softcap),
        num_splits=num_splits,
        **flash_variants.mask(p, version=3),
        **more,
    )


def _paged_keywords(p: PagedProblem, version: int, num_splits: int) -> dict[str, Any]:
    return _table(p, version) | flash_variants.keywords(p, version) | _splits(version, num_splits)


def _splits(version: int, num_splits: int) -> dict[str, Any]:
    if type(num_splits) is not int or not 0 <= num_splits <= MOST_SPLITS:
        raise ValueError(f"num_splits must be from 0 to {MOST_SPLITS}, not {num_splits!r}")
    require(version == 3 or not num_splits, "only FlashAttention 3 takes num_splits here")
    return {"num_splits": num_splits} if version > 2 else {}


def _table(p: PagedProblem, version: int) -> dict[str, Any]:
    page_size = p.k_cache.shape[1]
    if version == 2:
        require(page_size % 256 == 0, f"takes a page_size of 256 or a multiple, not {page_size}")
        return {"block_table": p.page_table}
    if version == 4:
        require_head_dim(p.q, range(16, 257, 16))
    return {"page_table": p.page_table}


def _library(p: Problem, version: int) -> Any:
    if version == 4 and not any(metadata.distributions(name="flash-attn-4")):
        # FlashAttention 2 brings an early flash_attn.cute of its own.
        raise Unavailable("flash-attn-4 is not installed: pip install --pre flash-attn-4")
    require_dtype(p.q, "bf16", "fp16")
    require_head_dim(p.q, range(8, 257, 8))
    require_ampere(p.q)
    if version == 3:
        require_architecture(p.q, 8, 9)
    flash_variants.check_head_dims(p, version)
    return import_module(MODULES[version])


def _if_built(function: Callable[..., Any], *inputs: Tensor, **options: Any) -> Any:
    try:
        return function(*inputs, **options)
    except RuntimeError as error:
        if any(phrase in str(error) for phrase in NOT_BUILT):
            raise Unsupported(str(error).splitlines()[0]) from error
        raise


def _call(function: Callable[..., Any], *inputs: Tensor, **options: Any) -> Tensor:
    result = _if_built(function, *inputs, **options)
    # Version 4, and early releases of 3, return (out, lse).
    out: Tensor = result[0] if isinstance(result, tuple) else result
    return out
