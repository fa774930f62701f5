"""Whether the samples of one run are slower than those of another, for many points at once.

Samples of one run share a process, a placement in memory and a temperature, so they are more alike
than those of two runs, and a plain rank test would call most repeats different. Two things allow
for that. Neighbouring samples are pooled, so that a long run counts for no more than `_BLOCKS`. And
the test asks not whether one side is slower, but whether it is slower by more than two runs differ.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from statistics import median, quantiles

RUN_TO_RUN = 0.02  # by which a point's medians differ between runs, however steady each run is
FALSE_DISCOVERIES = 0.025  # in each direction
FEWEST_SAMPLES = 4  # on each side; with fewer, no order of them is unlikely enough

_BLOCKS = 16


def p_slower(base: Sequence[float], new: Sequence[float]) -> float:
    """The p-value of an exact Mann-Whitney test that `new` is slower, beyond the runs' noise."""
    allowance = 1 + max(RUN_TO_RUN, _scatter(base), _scatter(new))
    base, new = _pooled(base), _pooled(new)
    against = sum(one * allowance >= other for one in base for other in new)
    return _cumulative(len(base), len(new))[against]


def discoveries(p_values: Sequence[float]) -> list[bool]:
    """Which tests stand, by Benjamini and Hochberg's rule."""
    step = FALSE_DISCOVERIES / max(len(p_values), 1)
    passing = [p for rank, p in enumerate(sorted(p_values), 1) if p <= rank * step]
    return [bool(passing) and p <= passing[-1] for p in p_values]


def _pooled(samples: Sequence[float]) -> list[float]:
    count = min(len(samples), _BLOCKS)
    edges = [len(samples) * block // count for block in range(count + 1)]
    return [median(samples[edges[block] : edges[block + 1]]) for block in range(count)]


def _scatter(samples: Sequence[float]) -> float:
    """The interquartile range over the median. Where one run wanders so, two runs do too."""
    if len(samples) < 2:
        return 0.0
    low, middle, high = quantiles(samples, method="inclusive")
    return (high - low) / middle if middle > 0 else math.inf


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
