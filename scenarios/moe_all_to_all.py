"""Expert parallelism: dispatch sends tokens to their experts' ranks, and combine returns the sums.

    out[token] = sum over its experts of weight * expert(x[token])

In the checks an expert multiplies by a random vector of its own, which no backend is shown. In the
timing nothing runs between the two stages.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from sweeper import ConfigError, Expected, InputSet, Param, Run, Scenario, Shape, Site, Work
from sweeper.scenarios.communication.partition import require_one_each, split
from sweeper.scenarios.communication.problems import Dispatched, MoeProblem, groups

PARAMS = {
    "tokens": Param("count", "tokens of each rank", required=True),
    "skew": Param(
        "number", "expert i is drawn with weight (i + 1) ** -skew", default=0, minimum=0, maximum=10
    ),
}


@dataclass(frozen=True)
class Layer:
    problem: MoeProblem
    gains: Tensor  # [experts,hidden]


def resolve(shape: Shape) -> dict[str, Any]:
    for name in ("experts", "top_k"):
        if type(shape[name]) is not int or shape[name] < 1:
            raise ConfigError(f"model.{name} must be a whole number from 1, not {shape[name]!r}")
    if shape["top_k"] > shape["experts"]:
        raise ConfigError(f"model.top_k={shape['top_k']} is over model.experts={shape['experts']}")
    require_one_each(shape["experts"], "experts", shape)
    return {}


def work(shape: Shape) -> Work:
    batch = shape["tokens"] * shape.hidden * shape.element_size
    # A rank may get all ranks' tokens, and holds them as they arrive and as the experts leave them.
    return Work(message_bytes=2 * shape["top_k"] * batch, memory=3 * (shape.world_size + 1) * batch)


def drive(layer: Layer, site: Site, prepare: Callable[[MoeProblem], Run]) -> Run:
    dispatch, own = prepare(layer.problem), layer.problem.local_experts
    latest: list[Dispatched] = []  # for the combine that is timed by itself

    def send() -> Dispatched:
        latest[:] = [dispatch()]
        return latest[0]

    def bring_back() -> Tensor:
        return latest[0].combine(latest[0].x)

    def call() -> Tensor:
        send()
        return bring_back()

    def checked() -> Tensor:
        if not isinstance(arrived := send(), Dispatched):
            raise TypeError(f"dispatch must return a Dispatched, not {type(arrived).__name__}")
        return arrived.combine(_experts(arrived, layer.gains[own.start : own.stop]))

    stages = {"dispatch": send, "combine": bring_back}
    return replace(dispatch, call=call, checked=checked, stages=stages)


def _experts(arrived: Dispatched, gains: Tensor) -> Tensor:
    x = arrived.x
    if arrived.counts is not None:
        is_filled = torch.arange(x.shape[1], device=x.device) < arrived.counts[:, None]
        return (x * gains[:, None]).masked_fill_(~is_filled[..., None], 0)
    if arrived.topk_idx is None or arrived.topk_weights is None:
        raise TypeError("a Dispatched needs topk_idx and topk_weights, or else counts")
    weights = _by_expert(arrived.topk_idx, arrived.topk_weights, len(gains))
    return (weights.to(x.dtype) @ gains).mul_(x)


def _by_expert(topk_idx: Tensor, topk_weights: Tensor, experts: int) -> Tensor:
    """Each token's weight for each expert."""
    is_chosen = topk_idx[..., None] == torch.arange(experts, device=topk_idx.device)
    return torch.where(is_chosen, topk_weights[..., None], 0).sum(1)


def allocate(site: Site) -> Layer:
    shape, device = site.shape, site.device
    x = torch.empty(shape["tokens"], shape.hidden, dtype=site.dtype, device=device)
    held = split(shape["experts"], shape.world_size)
    problem = MoeProblem(
        x,
        *groups(site),
        site.max_bytes,
        topk_idx=x.new_empty(len(x), shape["top_k"], dtype=torch.int64),
        topk_weights=x.new_empty(len(x), shape["top_k"], dtype=torch.float32),
        expert_ranks=torch.tensor([r for r, own in enumerate(held) for _ in own], device=device),
        local_experts=held[site.rank],
    )
    return Layer(problem, x.new_empty(shape["experts"], shape.hidden))


def fill(layer: Layer, site: Site) -> None:
    problem = layer.problem
    problem.x.normal_(generator=site.generator("x"))
    layer.gains.normal_(generator=site.generator("gains", rank=0))
    weights = problem.topk_weights.uniform_(0.5, 1.5, generator=site.generator("topk_weights"))
    weights /= weights.sum(1, keepdim=True)
    _route(problem, torch.arange(1, len(layer.gains) + 1.0) ** -site.shape["skew"], site)


def fill_last_experts(layer: Layer, site: Site) -> None:
    fill(layer, site)
    is_last = torch.arange(len(layer.gains)) >= len(layer.gains) - site.shape["top_k"]
    _route(layer.problem, is_last.float(), site)


def _route(problem: MoeProblem, popularity: Tensor, site: Site) -> None:
    odds, top_k = popularity.to(site.device).expand(len(problem.x), -1), site.shape["top_k"]
    problem.topk_idx.copy_(odds.multinomial(top_k, generator=site.generator("topk_idx")))


def reference(layer: Layer, site: Site) -> Expected:
    problem = layer.problem
    weights = _by_expert(problem.topk_idx, problem.topk_weights, len(layer.gains))
    token = torch.arange(len(weights), device=site.device)
    return Expected((weights @ layer.gains.float()).mul_(problem.x), coordinates={"token": token})


_LAST_EXPERTS = InputSet(
    "all tokens routed to the last experts",
    fill_last_experts,
    suggests="a limit on what one expert or rank can take, or a fault where one gets nothing",
)

SCENARIO = Scenario(
    interface="moe_all_to_all",
    params=PARAMS,
    geometry=("hidden", "experts", "top_k"),
    resolve=resolve,
    work=work,
    allocate=allocate,
    fill=fill,
    input_sets=lambda shape: [_LAST_EXPERTS],
    reference=reference,
    drive=drive,
)
