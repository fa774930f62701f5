"""All-to-all: rank r ends with share r of every rank's `x`, end to end in rank order."""

import torch

from sweeper import Site
from sweeper.scenarios.communication.messages import collective, share, sum_of


def result(site: Site) -> torch.Tensor:
    ranks, count = range(site.shape.world_size), share(site.shape)
    return torch.cat([sum_of(site, [rank], count, start=site.rank * count) for rank in ranks])


SCENARIO = collective(
    "all_to_all", size="one rank's whole send buffer", result=result, in_shares=True
)
