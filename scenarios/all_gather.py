"""All-gather: every rank ends with all ranks' `x`, end to end in rank order."""

import torch

from sweeper import Site
from sweeper.scenarios.communication.messages import collective, share, sum_of


def result(site: Site) -> torch.Tensor:
    ranks = range(site.shape.world_size)
    return torch.cat([sum_of(site, [rank], share(site.shape)) for rank in ranks])


SCENARIO = collective(
    "all_gather", size="the gathered output", result=result, sent=share, in_shares=True
)
