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
    from ..kernels.launch import Launch


def dense(p: DenseProblem) -> Run:
    from ..kernels.attention import plan_decode, plan_prefill

    variant = variant_of(p)
    del variant["k_scale"], variant["v_scale"]
    if p.q.shape[1] == 1:
        return _planned(plan_decode, p.q, p.k, p.v, **variant)
    return _planned(plan_prefill, p.q, p.k, p.v, p.causal or p.is_local, **variant)


def paged_decode(p: PagedDecodeProblem) -> Run:
    from ..kernels.attention import plan_paged_decode

    cache = (p.k_cache, p.v_cache, p.page_table, p.kv_lens)
    return _planned(plan_paged_decode, p.q, *cache, p.new_k, p.new_v, **variant_of(p))


def paged_prefill(p: PagedPrefillProblem) -> Run:
    from ..kernels.attention import plan_paged_prefill

    cache = (p.k_cache, p.v_cache, p.page_table, p.kv_lens)
    return _planned(plan_paged_prefill, p.q, p.q_indptr, *cache, **variant_of(p))


def mla_decode(p: MlaDecodeProblem) -> Run:
    from ..kernels.attention import plan_mla_decode

    inputs = (p.q, p.kv_cache, p.page_table, p.kv_lens, p.new_kv)
    return _planned(
        plan_mla_decode, *inputs, scale=p.scale, latent_dim=p.latent_dim, kv_scale=p.k_scale
    )


def _planned(plan: Callable[..., "Launch"], *inputs: Tensor | bool, **options: Any) -> Run:
    from ..kernels.attention import KERNELS, schedule

    def plan_afresh() -> object:
        # Schedules are cached by their lengths, and new lengths would not be found there.
        schedule.decode_segments.cache_clear()
        schedule.prefill_tiles.cache_clear()
        return plan(*inputs, **options)

    try:
        launch = plan(*inputs, **options)
    except NotSupported as error:
        raise Unsupported(str(error)) from error
    path = next(name for name, kernel in KERNELS.items() if kernel is launch.kernel)
    return Run(launch, detail=path, plan=plan_afresh)
