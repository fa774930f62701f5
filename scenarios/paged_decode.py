"""One decoding step of a ragged batch over a paged KV cache: store the new token, then attend."""

from sweeper import Scenario, Shape, Work

from .attention import inputs, params
from .attention.cache_values import appended
from .attention.input_sets import PAGED
from .attention.reference import appending_reference
from .attention.work import paged_work


def work(shape: Shape) -> Work:
    return paged_work(shape, q_lens=[1] * shape["batch"], appended=shape["batch"])


SCENARIO = Scenario(
    interface="paged_decode",
    geometry=params.GEOMETRY,
    params={
        "batch": params.RAGGED_BATCH,
        "context": params.CONTEXT,
        "spread": params.SPREAD,
        "kv_lens": params.KV_LENS,
        **params.PAGING,
        **params.VARIANT,
        "kv_dtype": params.KV_DTYPE,
    },
    trace="kv_lens",
    decodes=True,
    resolve=params.resolve_paged_decode,
    opt_ins=params.opt_ins,
    lossy_tolerance=params.lossy_tolerance,
    work=work,
    allocate=inputs.allocate_paged_decode,
    fill=inputs.fill_paged,
    fill_bound=inputs.fill_paged_q,
    writes=appended,
    input_sets=PAGED.input_sets,
    reference=appending_reference,
)
