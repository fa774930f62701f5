"""All-reduce: every rank ends with the sum of all ranks' `x`."""

from torch import Tensor

from sweeper import Site
from sweeper.scenarios.communication.messages import collective, elements, sum_of


def bus_factor(n: int) -> float:
    """A reduce-scatter and then an all-gather: each moves n - 1 of the n shares over a link."""
    return 2 * (n - 1) / n


def result(site: Site) -> Tensor:
    return sum_of(site, range(site.shape.world_size), elements(site.shape))


SCENARIO = collective("allreduce", size="one rank's message", bus_factor=bus_factor, result=result)
