"""The ordinary kernel that comes before each timed call, as one does in a model.

Without it, a kernel with dependent launch would hide its start behind the end of its own twin.
"""

from functools import cache
from statistics import median

import torch

from sweeper.contract import Run
from sweeper.worker import streams
from sweeper.worker.graphs import capture
from sweeper.worker.ranks import Ranks
from sweeper.worker.timers import Timer

_LAUNCHES, _ROUNDS, _SAMPLES = 64, 8, 15  # in a graph as long as a timed one


class Separator:
    def __init__(self, ranks: Ranks) -> None:
        self._element = torch.zeros(1, device=ranks.device)
        alone = capture([Run(self.launch)], _LAUNCHES)
        timer = Timer(ranks, alone, _LAUNCHES, graphed=True, rounds=_ROUNDS, lead_in=True)
        streams.use_two(ranks)
        self.us = median(timer.sample_us() for _ in range(_SAMPLES))  # of device time, for each

    def launch(self) -> None:
        self._element.add_(1)


separator_of = cache(Separator)
