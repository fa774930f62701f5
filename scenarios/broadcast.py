"""Broadcast: every rank ends with rank 0's `x`."""

from torch import Tensor

from sweeper import Site
from sweeper.scenarios.communication.messages import collective, elements, sum_of


def result(site: Site) -> Tensor:
    return sum_of(site, [0], elements(site.shape))


SCENARIO = collective("broadcast", size="the message", result=result)
