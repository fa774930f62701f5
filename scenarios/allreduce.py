"""All-reduce: every rank ends with the sum of all ranks' `x`."""

from torch import Tensor

from sweeper import Site
from sweeper.scenarios.communication.messages import collective, elements, sum_of


def result(site: Site) -> Tensor:
    return sum_of(site, range(site.shape.world_size), elements(site.shape))


SCENARIO = collective("allreduce", size="one rank's message", result=result)
