import numpy as np
import pytest
from scipy.stats import binom

from sweeper import Work
from sweeper.results.stats import median_interval, rates, summarise


@pytest.mark.parametrize("n", [6, 10, 31, 100, 1000, 2000, 5000])
def test_the_interval_is_the_narrowest_that_holds_the_median_95_times_in_100(n):
    low, high = median_interval(list(range(1, n + 1)))
    assert low + high == n + 1
    assert 2 * binom.cdf(low - 1, n, 0.5) <= 0.05 < 2 * binom.cdf(low, n, 0.5)


def test_five_samples_have_no_interval_and_one_has_no_spread():
    assert median_interval([1, 2, 3, 4, 5]) is None
    assert summarise([2.0])["stdev_us"] is None


def test_no_outlier_is_dropped():
    samples = [1.0] * 9 + [91.0]
    found = summarise(samples)
    assert (found["median_us"], found["mean_us"], found["max_us"]) == (1, 10, 91)
    assert found["cv"] == pytest.approx(np.std(samples, ddof=1) / 10)


def test_the_roofline_is_the_ceiling_that_binds():
    found = rates(Work(flops=10**9, bytes=10**6), 10, ceiling_gb_s=1000, ceiling_tflops=200)
    assert (found["tflops"], found["gb_s"]) == pytest.approx((100, 100))
    assert found["roofline_pct"] == pytest.approx(50)
    assert found["algbw_gb_s"] is None
    assert rates(Work(flops=1, bytes=1), 10, 1000, None)["roofline_pct"] is None
