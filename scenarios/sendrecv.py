"""Send and receive round a ring: rank r ends with the `x` of rank r - 1."""

from torch import Tensor

from sweeper import Site
from sweeper.scenarios.communication.messages import collective, elements, sum_of


def bus_factor(n: int) -> float:
    """Each rank sends its whole message once."""
    return 1.0


def result(site: Site) -> Tensor:
    return sum_of(site, [(site.rank - 1) % site.shape.world_size], elements(site.shape))


SCENARIO = collective("sendrecv", size="one rank's message", bus_factor=bus_factor, result=result)
