"""Reduce-scatter: rank r ends with share r of the sum of all ranks' `x`."""

from torch import Tensor

from sweeper import Site
from sweeper.scenarios.communication.messages import collective, share, sum_of


def result(site: Site) -> Tensor:
    count = share(site.shape)
    return sum_of(site, range(site.shape.world_size), count, start=site.rank * count)


SCENARIO = collective("reduce_scatter", size="one rank's input", result=result, in_shares=True)
