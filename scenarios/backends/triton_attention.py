"""Our own Triton attention kernels."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch import Tensor, float8_e4m3fn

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


def _with_options(prepare: Callable[..., Run]) -> Callable[..., Run]:
    """The runner finds a backend's options in its signature. These are the kernels' `Config`."""

    def with_options(
        p: Any,
        *,
        hopper: int | None = None,
        block_m: int | None = None,
        block_n: int | None = None,
        stages: int | None = None,
        warps: int | None = None,
        workers: int | None = None,
        shortest_split: int | None = None,
    ) -> Run:
        from ..kernels.attention.config import Config

        values = hopper, block_m, block_n, stages, warps, workers, shortest_split
        named = zip(Config._fields, values, strict=True)
        return prepare(p, **{name: value for name, value in named if value is not None})

    return with_options


@_with_options
def dense(p: DenseProblem, **options: int) -> Run:
    from ..kernels.attention import plan_decode, plan_prefill

    variant = variant_of(p)
    del variant["k_scale"], variant["v_scale"]
    if p.q.shape[1] == 1 and not p.return_lse:
        return _planned(plan_decode, p.q, p.k, p.v, **variant, **options)
    inputs = p.q, p.k, p.v, p.causal or p.is_local
    return _planned(plan_prefill, *inputs, return_lse=p.return_lse, **variant, **options)


@_with_options
def paged_decode(p: PagedDecodeProblem, **options: int) -> Run:
    from ..kernels.attention import plan_paged_decode

    cache = (p.k_cache, p.v_cache, p.page_table, p.kv_lens)
    return _planned(plan_paged_decode, p.q, *cache, p.new_k, p.new_v, **variant_of(p), **options)


@_with_options
def paged_prefill(p: PagedPrefillProblem, **options: int) -> Run:
    from ..kernels.attention import plan_paged_prefill

    cache = (p.k_cache, p.v_cache, p.page_table, p.kv_lens)
    return _planned(plan_paged_prefill, p.q, p.q_indptr, *cache, **variant_of(p), **options)


@_with_options
def mla_decode(p: MlaDecodeProblem, **options: int) -> Run:
    from ..kernels.attention import plan_mla_decode

    inputs = (p.q, p.kv_cache, p.page_table, p.kv_lens, p.new_kv)
    given = {"scale": p.scale, "latent_dim": p.latent_dim, "kv_scale": p.k_scale}
    return _planned(plan_mla_decode, *inputs, **given, **options)


def _planned(make: Callable[..., "Plan"], *inputs: Tensor | bool, **options: Any) -> Run:
    try:
        plan = make(*inputs, **options)
    except NotSupported as error:
        raise Unsupported(str(error)) from error
    is_fp8 = any(isinstance(x, Tensor) and x.dtype == float8_e4m3fn for x in inputs)
    detail = f"{plan.path}, q not rounded to fp8" if is_fp8 else plan.path
    lse = None if plan.lse is None else plan.lse.mT
    call = plan if lse is None else lambda: (plan(), lse)
    return Run(call, detail=detail, plan=plan.schedule, plan_on_device=True)
