"""Causal attention of ragged, packed queries over a paged KV cache.

That covers whole prompts, chunked prefill, speculative decoding and mixed batches.
"""

from sweeper import Param, Scenario, Shape, Work

from .attention import inputs, params
from .attention.input_sets import PAGED
from .attention.reference import paged_prefill_reference
from .attention.work import paged_work


def work(shape: Shape) -> Work:
    return paged_work(shape, shape["q_lens"])


SCENARIO = Scenario(
    interface="paged_prefill",
    geometry=params.GEOMETRY,
    params={
        "batch": params.RAGGED_BATCH,
        "q_len": Param(
            "count",
            "query tokens of the longest request",
            maximum=params.MAX_LENGTH,
            from_lengths=True,
        ),
        "prefix": params.PREFIX,
        "spread": params.SPREAD,
        "q_lens": Param("lengths", "each request's query tokens", maximum=params.MAX_LENGTH),
        "kv_lens": params.KV_LENS,
        **params.PAGING,
        **params.VARIANT,
        "kv_dtype": params.KV_DTYPE,
    },
    trace="q_lens",
    resolve=params.resolve_paged_prefill,
    opt_ins=params.opt_ins,
    lossy_tolerance=params.lossy_tolerance,
    work=work,
    allocate=inputs.allocate_paged_prefill,
    fill=inputs.fill_paged,
    fill_bound=inputs.fill_paged_q,
    input_sets=PAGED.input_sets,
    reference=paged_prefill_reference,
)
