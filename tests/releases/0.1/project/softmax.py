from types import SimpleNamespace

import torch

from sweeper import Expected, Param, Scenario, Work


def allocate(site):
    size = (site.shape["rows"], site.shape["width"])
    return SimpleNamespace(x=torch.empty(size, dtype=site.dtype, device=site.device))


SCENARIO = Scenario(
    interface="softmax",
    params={
        "rows": Param("count", "rows of x", required=True),
        "width": Param("count", "columns of x", default=1024),
    },
    work=lambda shape: Work(bytes=2 * shape["rows"] * shape["width"] * shape.element_size),
    allocate=allocate,
    fill=lambda problem, site: problem.x.normal_(generator=site.generator("x")),
    reference=lambda problem, site: Expected(problem.x.double().softmax(-1)),
)


def stock(problem):
    return lambda: problem.x.softmax(-1)
