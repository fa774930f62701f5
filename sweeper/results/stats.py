"""Figures derived from a point's samples. No sample is ever dropped."""

import math
import statistics
from collections.abc import Sequence
from functools import cache

import numpy as np


def median_interval(samples: Sequence[float]) -> tuple[float, float] | None:
    """A 95% interval for the median that assumes no distribution; None under 6 samples."""
    if not (rank := _outer_rank(len(samples))):
        return None
    ordered = sorted(samples)
    return ordered[rank - 1], ordered[-rank]


def imprecision(samples: Sequence[float]) -> float:
    """How far the interval's farther end is from the median, as a share of it."""
    interval, median = median_interval(samples), statistics.median(samples)
    if interval is None or median <= 0:
        return math.inf
    return max(median - interval[0], interval[1] - median) / median


def summarise(samples: Sequence[float]) -> dict[str, float | None]:
    """The time columns of a row."""
    array = np.asarray(samples)
    low, high = median_interval(samples) or (None, None)
    median, p90, p95 = map(float, np.percentile(array, [50, 90, 95]))
    mean = float(array.mean())
    stdev = float(array.std(ddof=1)) if len(array) > 1 else None
    return {
        "median_us": median,
        "ci_low_us": low,
        "ci_high_us": high,
        "min_us": min(samples),
        "mean_us": mean,
        "p90_us": p90,
        "p95_us": p95,
        "max_us": max(samples),
        "stdev_us": stdev,
        "cv": stdev / mean if stdev is not None and mean else None,
    }


@cache
def _outer_rank(n: int) -> int:
    """The largest k for which the k-th sample from each end holds the median 95% of the time."""
    if n > 1000:  # the binomial is as good as normal by now
        return math.floor((n + 1 - 1.96 * math.sqrt(n)) / 2)
    rank, ways, below = 0, 1, 1  # ways = C(n, rank), and `below` sums them
    while below * 40 <= 2**n:
        rank += 1
        ways = ways * (n - rank + 1) // rank
        below += ways
    return rank
