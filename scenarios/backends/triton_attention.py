"""Our own Triton attention kernels."""

from collections.abc import Callable

from torch import Tensor

from sweeper import Run, Unsupported

from ..attention.problems import DenseProblem, PagedDecodeProblem, PagedPrefillProblem
from ..kernels import NotSupported


def dense(p: DenseProblem) -> Run:
    from ..kernels.attention import plan_decode, plan_prefill

    if p.q.shape[1] == 1:
        return _planned(plan_decode, p.q, p.k, p.v)
    return _planned(plan_prefill, p.q, p.k, p.v, p.causal)


def paged_decode(p: PagedDecodeProblem) -> Run:
    from ..kernels.attention import plan_paged_decode

    cache = (p.k_cache, p.v_cache, p.page_table, p.kv_lens)
    return _planned(plan_paged_decode, p.q, *cache, p.new_k, p.new_v)


def paged_prefill(p: PagedPrefillProblem) -> Run:
    from ..kernels.attention import plan_paged_prefill

    cache = (p.k_cache, p.v_cache, p.page_table, p.kv_lens)
    return _planned(plan_paged_prefill, p.q, p.q_indptr, *cache)


def _planned(plan: Callable[..., Callable[[], Tensor]], *inputs: Tensor | bool) -> Run:
    from ..kernels.attention import schedule

    def plan_afresh() -> object:
        # Schedules are cached by their lengths, and new lengths would not be found there.
        schedule.decode_segments.cache_clear()
        schedule.prefill_tiles.cache_clear()
        return plan(*inputs)

    try:
        return Run(plan(*inputs), plan=plan_afresh)
    except NotSupported as error:
        raise Unsupported(str(error)) from error
