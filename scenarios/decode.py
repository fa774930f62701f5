"""One query token for each request, over contiguous K and V."""

from sweeper import Param, Scenario, Shape, Site, Work

from .attention import inputs, params
from .attention.input_sets import DENSE
from .attention.problems import DenseProblem
from .attention.reference import dense_reference
from .attention.work import dense_work


def work(shape: Shape) -> Work:
    return dense_work(shape, shape["batch"], 1, shape["context"], causal=False)


def allocate(site: Site) -> DenseProblem:
    # No key comes after the one query, so a causal mask would hide nothing.
    return inputs.allocate_dense(site, site.shape["batch"], 1, site.shape["context"], causal=False)


SCENARIO = Scenario(
    interface="dense_attention",
    geometry=params.GEOMETRY,
    params={
        "batch": Param("count", "requests", default=1),
        "context": Param("count", "tokens of each request", required=True),
        **params.VARIANT,
    },
    resolve=params.resolve_variant,
    opt_ins=params.opt_ins,
    work=work,
    allocate=allocate,
    fill=inputs.fill_dense,
    fill_bound=inputs.fill_dense_q,
    input_sets=DENSE.input_sets,
    reference=dense_reference,
)
