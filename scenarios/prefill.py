"""Many query tokens for each request, over dense K and V."""

from sweeper import ConfigError, Param, Scenario, Shape, Site, Work

from .attention import inputs, params
from .attention.input_sets import DENSE
from .attention.problems import DenseProblem
from .attention.reference import dense_reference
from .attention.work import dense_work


def sizes(shape: Shape) -> tuple[int, int, int, bool]:
    return shape["batch"], shape["q_len"], shape["prefix"] + shape["q_len"], shape["causal"]


def resolve(shape: Shape) -> dict[str, int]:
    if shape["layout"] == "fused_qkv" and shape["prefix"]:
        raise ConfigError(
            "layout=fused_qkv takes q, k and v from one projection of the same tokens, so it has"
            " no prefix. Use layout=bshd or prefix=0"
        )
    return {}


def work(shape: Shape) -> Work:
    return dense_work(shape, *sizes(shape))


def allocate(site: Site) -> DenseProblem:
    return inputs.allocate_dense(site, *sizes(site.shape), site.shape["layout"])


SCENARIO = Scenario(
    interface="dense_attention",
    geometry=params.GEOMETRY,
    params={
        "batch": Param("count", "requests", default=1),
        "q_len": Param("count", "query tokens of each request", required=True),
        "prefix": params.PREFIX,
        "causal": Param("flag", "a query sees no later token", default=True),
        "layout": Param("text", "q, k and v in memory", default="bshd", choices=inputs.LAYOUTS),
    },
    resolve=resolve,
    work=work,
    allocate=allocate,
    fill=inputs.fill_dense,
    fill_bound=inputs.fill_dense_q,
    input_sets=DENSE.input_sets,
    reference=dense_reference,
)
