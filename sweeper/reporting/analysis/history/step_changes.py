"""Where a point's time moved to another level, and stayed there."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median, median_low
from typing import NamedTuple

LEAST = 0.05  # a smaller change is no step
_NOISES = 4  # a step is so many times the usual change from one run to the next
_BEFORE = 5  # runs that give the level


class StepChange(NamedTuple):
    run: int  # the first on the new level
    ratio: float  # of the new level's time to the old one's
    is_confirmed: bool  # by a later run


def scatter(times: Sequence[float]) -> float:
    """The usual change from one run to the next, as a logarithm. One step does not count."""
    changes = [abs(math.log(later / earlier)) for earlier, later in pairwise(times)]
    return median_low(changes) if changes[1:] else 0.0


def step_changes(times: dict[int, float], noise: float) -> list[StepChange]:
    """`times` is by run. A run and the next must both be off the level, so one spike is no step."""
    runs, logs = list(times), [*map(math.log, times.values())]
    least, steps, start = max(math.log1p(LEAST), _NOISES * noise), [], 0
    for index in range(1, len(logs)):
        level = median(logs[max(start, index - _BEFORE) : index])
        offsets = [log - level for log in logs[index : index + 2]]
        if min(offsets) > least or max(offsets) < -least:
            steps.append(StepChange(runs[index], math.exp(min(offsets, key=abs)), len(offsets) > 1))
            start = index
    return steps
