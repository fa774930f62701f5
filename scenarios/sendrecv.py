"""Send and receive round a ring: rank r ends with the `x` of rank r - 1."""

from torch import Tensor

from sweeper import Site
from sweeper.scenarios.communication.messages import collective, elements, sum_of


def result(site: Site) -> Tensor:
    return sum_of(site, [(site.rank - 1) % site.shape.world_size], elements(site.shape))


SCENARIO = collective("sendrecv", size="one rank's message", result=result)
