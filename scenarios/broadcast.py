"""Broadcast: every rank ends with rank 0's `x`."""

from torch import Tensor

from sweeper import Site
from sweeper.scenarios.communication.messages import collective, elements, sum_of


def bus_factor(n: int) -> float:
    """The whole message leaves the root once, however many ranks there are."""
    return 1.0


def result(site: Site) -> Tensor:
    return sum_of(site, [0], elements(site.shape))


SCENARIO = collective("broadcast", size="the message", bus_factor=bus_factor, result=result)
