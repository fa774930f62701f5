"""The end of a tensor-parallel layer:

residual_out = allreduce(x) + residual
normed = rmsnorm(residual_out) * weight
"""

import torch
from torch import Tensor

from sweeper import Expected, Param, Scenario, Shape, Site, Work, bus_factor
from sweeper.scenarios.communication.problems import NormProblem, groups
from sweeper.scenarios.communication.tiling import PERIOD, tile

PARAMS = {
    "tokens": Param("count", "rows of x", required=True),
    "hidden": Param("count", "columns of x; by default the model's"),
    "eps": Param("number", "added to the mean square", default=1e-6, minimum=0),
    "residual": Param(
        "text",
        "random or zero, alike on all ranks; or self, each rank's own x",
        default="random",
        choices=("random", "zero", "self"),
    ),
}


def work(shape: Shape) -> Work:
    size = shape["tokens"] * shape["hidden"] * shape.element_size
    # x and the residual are read, and both outputs written.
    factor = bus_factor("allreduce", shape.world_size)
    return Work(bytes=4 * size, message_bytes=size, bus_factor=factor)


def allocate(site: Site) -> NormProblem:
    shape = site.shape
    x = torch.empty(shape["tokens"], shape["hidden"], dtype=site.dtype, device=site.device)
    return NormProblem(
        x,
        *groups(site),
        site.max_bytes,
        residual=torch.empty_like(x),
        weight=torch.empty_like(x[0]),
        eps=shape["eps"],
        same_residual=shape["residual"] != "self" or shape.world_size == 1,
    )


def fill(problem: NormProblem, site: Site) -> None:
    tile(problem.x, _normal(site, "x", site.rank))
    tile(problem.residual, _residual(site))
    weight = torch.randn(PERIOD, generator=site.generator("weight", 0), device=site.device)
    tile(problem.weight, weight)


def reference(problem: NormProblem, site: Site) -> list[Expected]:
    block = sum((_normal(site, "x", r) for r in range(site.shape.world_size)), _residual(site))
    summed = tile(torch.empty_like(problem.x, dtype=torch.float32), block)
    mean_square = summed.norm(dim=-1, keepdim=True).square() / summed.shape[-1]
    normed = (summed / (mean_square + problem.eps).sqrt()).mul_(problem.weight)
    return [Expected(normed, name="normed"), Expected(summed, name="residual_out")]


def _residual(site: Site) -> Tensor:
    if site.shape["residual"] == "self":
        return _normal(site, "x", site.rank)
    block = _normal(site, "residual", 0)
    return block.zero_() if site.shape["residual"] == "zero" else block


def _normal(site: Site, name: str, rank: int) -> Tensor:
    """One period of a rank's input, in fp32 but rounded to the point's dtype."""
    block = torch.randn(PERIOD, generator=site.generator(name, rank), device=site.device)
    return (block * _deviations(site)).to(site.dtype).float()


def _deviations(site: Site) -> Tensor:
    """[PERIOD], alike on all ranks. The variance is 1 overall, but changes three times a row.

    Were it even, the mean square of another token, or of part of a row, would pass the check.
    """
    stretch = torch.arange(PERIOD, device=site.device) // -(-site.shape["hidden"] // 3)
    offset = torch.rand(1, generator=site.generator("variance", 0), device=site.device)
    # Steps of the golden ratio cover the range evenly, and never come close to the last value.
    return torch.sqrt(0.1 + 1.8 * ((offset + 0.618034 * stretch) % 1))


SCENARIO = Scenario(
    interface="allreduce_rmsnorm",
    params=PARAMS,
    geometry=("hidden",),
    resolve=lambda shape: {"hidden": shape["hidden"] or shape.hidden},
    work=work,
    allocate=allocate,
    fill=fill,
    reference=reference,
    overwrites=("x",),
)
