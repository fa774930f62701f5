"""A stored answer must save no time: a call on new values takes about as long as a timed one."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any

from sweeper.worker import inputs
from sweeper.worker.checker import Checker
from sweeper.worker.failure import PointFailed
from sweeper.worker.timers import Timer

# The gap that is gross. A lone call finds its code and its data out of the cache.
_FACTOR, _SLACK_US = 3, {"cpu": 50, "cuda": 15}
_FEWEST_TRIES, _MOST_TRIES, _PATIENCE = 3, 16, 2.0  # the last is in seconds


def check_time_on_new_values(checker: Checker, single: Callable[[], Any], timed_us: float) -> None:
    """Noise only adds time, so one quick call on new values is enough to pass.

    A lone call also pays for its launch, and for the ranks' skew. The control shows how much that
    is: a lone call on values that the backend has just seen, as in the timing.
    """
    context, ranks = checker.context, checker.context.ranks
    timer = Timer(ranks, single, 1, context.graphed, isolated=checker.quickly)

    def lone_call_us() -> float:
        ranks.gather_numbers(0)
        return ranks.slowest(timer.sample_us())

    fresh, controls, start = list[float](), list[float](), time.perf_counter()
    while len(fresh) < _MOST_TRIES:
        checker.write_values(checker.ordinary_fill, checker.new_draw())
        ranks.synchronize()
        fresh.append(lone_call_us())
        seen_us = max(timed_us, median(controls) if len(controls) >= _FEWEST_TRIES else 0)
        if min(fresh) <= _FACTOR * seen_us + _SLACK_US[ranks.device.type]:
            return
        if (
            len(controls) >= _FEWEST_TRIES
            and ranks.slowest(time.perf_counter() - start) > _PATIENCE
        ):
            break
        inputs.zero(checker.problem, context.scenario.overwrites)
        checker.call(single)
        controls.append(lone_call_us())
    times = (
        f"{min(fresh):,.0f} us at best in {len(fresh)} tries, and a timed one {timed_us:,.1f} us"
    )
    raise PointFailed(
        "wrong",
        f"its time depends on the values: a call on new ones takes {times}\n"
        "inputs: new values for each call. That suggests a stored answer, or skipped zeros",
    )
