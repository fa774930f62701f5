"""Whether the samples of one run are slower than those of another, for many points at once.

Samples of one run share a process, a placement in memory and a temperature, so they are more alike
than those of two runs, and a plain rank test would call most repeats different. Two things allow
for that. Neighbouring samples are pooled, so that a long run counts for no more than `_BLOCKS`. And
the test asks not whether one side is slower, but whether it is slower by more than two runs differ.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

RUN_TO_RUN = 0.02  # by which a point's medians differ between runs, however steady each run is
FALSE_DISCOVERIES = 0.025  # in each direction
FEWEST_SAMPLES = 4  # on each side; with fewer, no order of them is unlikely enough

_BLOCKS = 16


class Pooled(NamedTuple):
    """The samples of many points."""

    blocks: NDArray[np.float64]  # [point, block]: the median of each stretch, and then NaN
    counts: NDArray[np.int64]  # of each point's blocks
    # The interquartile range over the median. Where one run wanders so, two runs do too.
    scatter: NDArray[np.float64]

    @classmethod
    def of(cls, samples: Sequence[Sequence[float]]) -> "Pooled":
        lengths = np.fromiter(map(len, samples), np.int64)
        blocks, scatter = np.full((len(samples), _BLOCKS), np.nan), np.empty(len(samples))
        for length in np.unique(lengths):
            (points,), count = np.nonzero(lengths == length), min(length, _BLOCKS)
            alike = np.array([samples[point] for point in points.tolist()], np.float64)
            for block, (start, end) in enumerate(pairwise(length * np.arange(count + 1) // count)):
                blocks[points, block] = np.median(alike[:, start:end], axis=1)
            low, middle, high = np.percentile(alike, [25, 50, 75], axis=1)
            scatter[points] = np.divide(high - low, middle, out=high + np.inf, where=middle > 0)
        return cls(blocks, np.minimum(lengths, _BLOCKS), scatter)


def p_slower(base: Pooled, new: Pooled) -> list[float]:
    """The p-values of exact Mann-Whitney tests that `new` is slower, beyond the runs' noise."""
    allowance = 1 + np.maximum(RUN_TO_RUN, np.maximum(base.scatter, new.scatter))
    against = ((base.blocks * allowance[:, None])[:, :, None] >= new.blocks[:, None]).sum((1, 2))
    tests = zip(base.counts.tolist(), new.counts.tolist(), against.tolist(), strict=True)
    return [_cumulative(n, m)[u] for n, m, u in tests]


def discoveries(p_values: Sequence[float]) -> list[bool]:
    """Which tests stand, by Benjamini and Hochberg's rule."""
    step = FALSE_DISCOVERIES / max(len(p_values), 1)
    passing = [p for rank, p in enumerate(sorted(p_values), 1) if p <= rank * step]
    return [bool(passing) and p <= passing[-1] for p in p_values]


@cache
def _cumulative(n: int, m: int) -> list[float]:
    """P(U <= u) for each u. It is computed here, as importing scipy.stats takes a second."""
    ways = [1] + [0] * (n * m)  # the coefficients of the Gaussian binomial (n + m choose n)
    for i in range(1, n + 1):
        for u in range(n * m, m + i - 1, -1):
            ways[u] -= ways[u - m - i]
        for u in range(i, n * m + 1):
            ways[u] += ways[u - i]
    return [count / math.comb(n + m, n) for count in accumulate(ways)]
