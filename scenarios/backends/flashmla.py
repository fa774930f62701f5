"""FlashMLA's dense decode. It has no append, and its fp8 cache is for sparse attention only."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sweeper import Run

from ..attention.problems import MlaDecodeProblem
from .appending import with_and_without_append
from .architectures import require_architecture
from .limits import require, require_dtype
from .operands import require_deepseek_latent

PAGE_SIZE = 64


def _attention(p: MlaDecodeProblem) -> Run:
    from flash_mla import flash_mla_with_kvcache, get_mla_metadata

    require_dtype(p.q, "bf16", "fp16")
    require_deepseek_latent(p)
    require_architecture(p.q, 9)
    page_size = p.kv_cache.shape[1]
    require(page_size == PAGE_SIZE, f"takes page_size {PAGE_SIZE}, not {page_size}")

    def plan() -> Callable[[], Any]:
        """The schedule starts empty, and only a first call of the attention fills it."""
        inputs = (p.q, p.k_cache, p.page_table, p.kv_lens, p.latent_dim, *get_mla_metadata())
        attend = partial(flash_mla_with_kvcache, *inputs, softmax_scale=p.scale, causal=True)
        attend()
        return attend

    attend = plan()
    return Run(lambda: attend()[0], plan=plan)


mla_decode, preappended = with_and_without_append(_attention)
