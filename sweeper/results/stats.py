"""Figures derived from a point's samples. No sample is ever dropped, and GB is 10^9 bytes."""

import math
import statistics
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any

import numpy as np

from sweeper.contract import Work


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
    cv = stdev / mean if stdev is not None and mean else None
    figures = (median, low, high, min(samples), mean, p90, p95, max(samples), stdev)
    names = ("median", "ci_low", "ci_high", "min", "mean", "p90", "p95", "max", "stdev")
    return {f"{name}_us": figure for name, figure in zip(names, figures, strict=True)} | {"cv": cv}


def speedups(points: Sequence[tuple[Hashable, str, Any, Any]]) -> list[float | None]:
    """The baseline's time over each point's, given its case, backend, baseline and time."""
    times = {(case, backend): time for case, backend, _, time in points}
    pairs = ((times.get((case, baseline)), time) for case, _, baseline, time in points)
    return [against / time if against and time else None for against, time in pairs]


def rates(
    work: Work, time_us: float, ceiling_gb_s: float | None, ceiling_tflops: float | None
) -> dict[str, float | None]:
    def per_second(amount: int | None, unit: float) -> float | None:
        return None if amount is None or time_us <= 0 else amount / (time_us * 1e-6) / unit

    tflops, gb_s = per_second(work.flops, 1e12), per_second(work.bytes, 1e9)
    algbw = per_second(work.message_bytes, 1e9)
    # The roofline is whichever ceiling binds, so all that apply must be known.
    pairs = [pair for pair in ((tflops, ceiling_tflops), (gb_s, ceiling_gb_s)) if pair[0]]
    shares = [rate / ceiling for rate, ceiling in pairs if rate and ceiling]
    return {
        "tflops": tflops,
        "gb_s": gb_s,
        "algbw_gb_s": algbw,
        "busbw_gb_s": None if algbw is None or work.bus_factor is None else algbw * work.bus_factor,
        "roofline_pct": 100 * max(shares) if shares and len(shares) == len(pairs) else None,
        "ceiling_gb_s": ceiling_gb_s if gb_s else None,
        "ceiling_tflops": ceiling_tflops if tflops else None,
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
