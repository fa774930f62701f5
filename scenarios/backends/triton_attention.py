"""Our own Triton attention kernels."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch import Tensor

from sweeper import Run, Unsupported

from ..attention.problems import (
    DenseProblem,
    MlaDecodeProblem,
    PagedDecodeProblem,
    PagedPrefillProblem,
)
from ..attention.variant import variant_of
from ..kernels import NotSupported

if TYPE_CHECKING:
    from ..kernels.attention.plan import Plan


def dense(
    p: DenseProblem,
    *,
    hopper: int | None = None,
    block_m: int | None = None,
    block_n: int | None = None,
    stages: int | None = None,
    warps: int | None = None,
    workers: int | None = None,
    shortest_split: int | None = None,
) -> Run:
    from ..kernels.attention import plan_decode, plan_prefill

    options = _given(hopper, block_m, block_n, stages, warps, workers, shortest_split)
    variant = variant_of(p)
    del variant["k_scale"], variant["v_scale"]
    if p.q.shape[1] == 1:
        if options:
            raise Unsupported("the decode kernels take no options")
        return _planned(plan_decode, p.q, p.k, p.v, **variant)
    return _planned(plan_prefill, p.q, p.k, p.v, p.causal or p.is_local, **variant, **options)


def paged_decode(p: PagedDecodeProblem) -> Run:
    from ..kernels.attention import plan_paged_decode

    cache = (p.k_cache, p.v_cache, p.page_table, p.kv_lens)
    return _planned(plan_paged_decode, p.q, *cache, p.new_k, p.new_v, **variant_of(p))


def paged_prefill(
    p: PagedPrefillProblem,
    *,
    hopper: int | None = None,
    block_m: int | None = None,
    block_n: int | None = None,
    stages: int | None = None,
    warps: int | None = None,
    workers: int | None = None,
    shortest_split: int | None = None,
) -> Run:
    from ..kernels.attention import plan_paged_prefill

    options = _given(hopper, block_m, block_n, stages, warps, workers, shortest_split)
    cache = (p.k_cache, p.v_cache, p.page_table, p.kv_lens)
    return _planned(plan_paged_prefill, p.q, p.q_indptr, *cache, **variant_of(p), **options)


def mla_decode(p: MlaDecodeProblem) -> Run:
    from ..kernels.attention import plan_mla_decode

    inputs = (p.q, p.kv_cache, p.page_table, p.kv_lens, p.new_kv)
    return _planned(
        plan_mla_decode, *inputs, scale=p.scale, latent_dim=p.latent_dim, kv_scale=p.k_scale
    )


def _given(*values: int | None) -> dict[str, int]:
    """The fields of the kernels' config that are not left to its rule."""
    from ..kernels.attention.config import Config

    return {k: value for k, value in zip(Config._fields, values, strict=True) if value is not None}


def _planned(make: Callable[..., "Plan"], *inputs: Tensor | bool, **options: Any) -> Run:
    from ..kernels.attention.decode_schedule import decode_segments

    def plan_afresh() -> object:
        decode_segments.cache_clear()  # new lengths would not be found there
        return make(*inputs, **options)

    try:
        plan = make(*inputs, **options)
    except NotSupported as error:
        raise Unsupported(str(error)) from error
    return Run(plan, detail=plan.path, plan=plan.schedule if plan.scheduling else plan_afresh)
