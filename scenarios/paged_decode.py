"""One decoding step of a ragged batch over a paged KV cache: store the new token, then attend."""

from sweeper import Param, Scenario, Shape, Work

from .attention import inputs, params
from .attention.input_sets import PAGED
from .attention.reference import paged_decode_reference
from .attention.work import paged_work


def work(shape: Shape) -> Work:
    return paged_work(shape, q_lens=[1] * shape["batch"], appended=shape["batch"])


SCENARIO = Scenario(
    interface="paged_decode",
    geometry=params.GEOMETRY,
    params={
        "batch": params.RAGGED_BATCH,
        "context": Param(
            "count",
            "tokens of the longest request, counting the new one",
            maximum=params.MAX_LENGTH,
            from_lengths=True,
        ),
        "spread": params.SPREAD,
        "kv_lens": Param(
            "lengths", "each request's tokens, counting the new one", maximum=params.MAX_LENGTH
        ),
        **params.PAGING,
    },
    trace="kv_lens",
    resolve=params.resolve_paged_decode,
    work=work,
    allocate=inputs.allocate_paged_decode,
    fill=inputs.fill_paged_decode,
    fill_bound=inputs.fill_paged_decode_q,
    writes=inputs.appended,
    input_sets=PAGED.input_sets,
    reference=paged_decode_reference,
)
