"""AstrAI's four attention ops, from either generation of its API that has them."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from sweeper import Run, Unavailable

from ..attention.paging import indptr, pools, slots_of
from ..attention.problems import (
    DenseProblem,
    PagedDecodeProblem,
    PagedPrefillProblem,
    PagedProblem,
    Problem,
)
from .architectures import require_ampere
from .limits import require, require_dtype, require_head_dim

# Fixed in its kernels, and exported under names that change between versions.
MAX_SPLITS = 32
Q_TILE_ROWS = 64


def dense(p: DenseProblem) -> Run:
    op, detail = _op(p, "attn_decode" if p.q.shape[1] == 1 else "attn_prefill")
    _check(p.q, p.k, p.v)

    def call() -> Tensor:
        k, v = p.k, p.v
        if k.stride() != v.stride():  # it would read v with k's strides
            k, v = k.contiguous(), v.contiguous()
        return op(p.q, k, v, is_causal=p.causal)

    return Run(call, detail=detail)


def paged_decode(p: PagedDecodeProblem) -> Run:
    op, detail = _op(p, "attn_paged_decode")
    _check(p.q)
    (batch, heads, dim), cache = p.q.shape, _cache(p)
    tensors = {
        "new_k": p.new_k,
        "new_v": p.new_v,
        "o_part_buf": p.q.new_empty(batch, heads, MAX_SPLITS, dim, dtype=torch.float32),
        "ml_part_buf": p.q.new_empty(batch, heads, MAX_SPLITS, 2, dtype=torch.float32),
        "out_buf": torch.empty_like(p.q),
    }
    return Run(lambda: op(p.q, *cache, **tensors), detail=detail)


def paged_prefill(p: PagedPrefillProblem) -> Run:
    op, detail = _op(p, "attn_paged_prefill")
    _check(p.q)
    plan = partial(_tiles, p.q_indptr)
    inputs = (p.q, *_cache(p), p.q_indptr, *plan())
    return Run(lambda: op(*inputs, is_causal=True), detail=detail, plan=plan)


def _tiles(q_indptr: Tensor) -> tuple[Tensor, Tensor]:
    """The request of each tile of queries, and the tile's number within it."""
    counts = (q_indptr.diff() - 1) // Q_TILE_ROWS + 1
    request = torch.repeat_interleave(counts)
    index = torch.arange(len(request), device=q_indptr.device) - indptr(counts)[request]
    return request.int(), index.int()


def _op(p: Problem, name: str) -> tuple[Callable[..., Tensor], str]:
    module: Any
    try:
        module, built_as = import_module("astrai.extension.kernel.attention"), "attention"
    except ModuleNotFoundError as error:
        if not (error.name or "").startswith("astrai.extension.kernel"):
            raise
        module, built_as = import_module("astrai.extension.ops"), name
    if not hasattr(module, name):
        raise Unavailable(f"this AstrAI no longer has {name}; install commit 75304d0 or df8bb1d")
    if not import_module("astrai.extension").is_available(built_as):
        raise Unavailable("AstrAI's CUDA kernels did not load; build it with CSRC_KERNELS=true")
    op = getattr(module, name)
    if p.scale != p.q.shape[-1] ** -0.5:
        require(built_as == "attention", "this AstrAI takes no scale; commit df8bb1d does")
        op = partial(op, scale=p.scale)
    return op, f"{module.__name__}.{name}"


def _check(q: Tensor, *others: Tensor) -> None:
    require_dtype(q, "bf16")
    require_head_dim(q, (32, 64, 128, 256))
    require_ampere(q)
    for x in (q, *others):
        span = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
        require(span < 2**31, "its offsets are 32-bit, and an input spans over 2^31 elements")


def _cache(p: PagedProblem) -> tuple[Tensor, ...]:
    """k_cache, v_cache, req_to_token, req_pool_indices and kv_indptr, for pages of any size."""
    requests = torch.arange(len(p.kv_lens), dtype=torch.int32, device=p.q.device)
    # No wider than the longest request: the table's width decides how many splits it launches.
    positions = torch.arange(int(p.kv_lens.max()), device=p.q.device)
    slots = slots_of(p, requests[:, None], positions).int()
    return *pools(p), slots, requests, indptr(p.kv_lens)
