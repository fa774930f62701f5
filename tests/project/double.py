"""A user's own scenario, and the smallest that has an input, an output and some work."""

from dataclasses import dataclass

import torch

from sweeper import Expected, Param, Scenario, Work

WIDTH = 16


@dataclass(frozen=True)
class Problem:
    x: torch.Tensor  # [rows, WIDTH]
    rank: int
    group: object


SCENARIO = Scenario(
    interface="double",
    params={
        "rows": Param("count", "rows of x", required=True),
        "factor": Param("number", "what x is multiplied by", default=2.0, opt_in=True),
    },
    work=lambda shape: Work(bytes=2 * shape["rows"] * WIDTH * shape.element_size),
    allocate=lambda site: Problem(
        torch.empty(site.shape["rows"], WIDTH, dtype=site.dtype, device=site.device),
        site.rank,
        site.group,
    ),
    fill=lambda problem, site: problem.x.normal_(generator=site.generator("x")),
    reference=lambda problem, site: Expected(problem.x.float() * site.shape["factor"]),
)
