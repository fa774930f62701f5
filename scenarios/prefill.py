"""Many query tokens for each request, over dense K and V."""

from typing import Any

from sweeper import ConfigError, Param, Scenario, Shape, Site, Work

from .attention import inputs, params
from .attention.input_sets import DENSE
from .attention.problems import DenseProblem
from .attention.reference import dense_reference
from .attention.work import dense_work


def sizes(shape: Shape) -> tuple[int, int, int, bool]:
    keys = shape.params.get("kv_len") or shape["prefix"] + shape["q_len"]
    return shape["batch"], shape["q_len"], keys, shape["causal"]


def resolve(shape: Shape) -> dict[str, Any]:
    _, queries, keys, causal = sizes(shape)
    if shape["prefix"] and keys != shape["prefix"] + queries:
        raise ConfigError(f"prefix={shape['prefix']} contradicts kv_len={keys}. Leave one out")
    if causal and keys < queries:
        raise ConfigError(
            f"kv_len={keys} is under q_len={queries}, so under a causal mask the first queries"
            " would see no key. Cross-attention takes causal=false"
        )
    if shape["layout"] == "fused_qkv" and keys != queries:
        raise ConfigError(
            "layout=fused_qkv takes q, k and v from one projection of the same tokens, so it has"
            " no prefix, and as many keys as queries. Use layout=bshd"
        )
    for name in ("window", "chunk"):
        if shape[name] and not causal:
            raise ConfigError(
                f"{name}={shape[name]} is a causal mask, and contradicts causal=false"
            )
    return params.resolve_variant(shape)


def opt_ins(shape: Shape) -> list[str]:
    _, queries, keys, _ = sizes(shape)
    return params.opt_ins(shape) + ["kv_len"] * (keys < queries)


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
        "kv_len": Param("count", "keys of each request (prefix + q_len)"),
        "causal": Param("flag", "a query sees no later token", default=True),
        "layout": Param("text", "q, k and v in memory", default="bshd", choices=inputs.LAYOUTS),
        **params.VARIANT,
    },
    resolve=resolve,
    opt_ins=opt_ins,
    work=work,
    allocate=allocate,
    fill=inputs.fill_dense,
    fill_bound=inputs.fill_dense_q,
    input_sets=DENSE.input_sets,
    reference=dense_reference,
)
