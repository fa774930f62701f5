"""A stored answer must save no time: a call on new values takes about as long as a timed one."""

import time
from collections.abc import Callable, Mapping
from statistics import median
from typing import Any

from sweeper.worker import inputs
from sweeper.worker.checker import Checker
from sweeper.worker.failure import PointFailed
from sweeper.worker.timers import Timer

# The gap that is gross. A lone call finds its code and its data out of the cache.
_FACTOR, _SLACK_US = 3, {"cpu": 50, "cuda": 15}
_FEWEST_CONTROLS, _MOST_TRIES, _PATIENCE = 3, 16, 2.0  # the last is in seconds
# Seconds between the fill and a later try. On a busy CPU, a call that wakes another thread is
# several times slower straight after the fill's own work.
_SETTLE = 0.002


def check_time_on_new_values(
    checker: Checker, parts: Mapping[str, Callable[[], Any]], timed_us: Mapping[str, float]
) -> None:
    """`parts` make up one call. Noise only adds time, so one quick try passes a part.

    A lone call also pays for its launch, for the ranks' skew, and for waking the threads that went
    to sleep during the fill. The control shows how much that is: a lone call, after as long a
    pause, on values that the backend has just seen.
    """
    context, ranks = checker.context, checker.context.ranks

    def time_each() -> dict[str, float]:
        times = {}
        for name, part in parts.items():
            timer = Timer(ranks, part, 1, context.graphed, isolated=checker.quickly)
            ranks.synchronize()
            ranks.gather_numbers(0)
            times[name] = ranks.slowest(timer.sample_us())
        return times

    def is_gross(name: str) -> bool:
        has_control = len(controls) >= _FEWEST_CONTROLS
        seen_us = max(timed_us[name], median(one[name] for one in controls) if has_control else 0)
        return min(one[name] for one in fresh) > _FACTOR * seen_us + _SLACK_US[ranks.device.type]

    fresh, controls = list[dict[str, float]](), list[dict[str, float]]()
    suspects, start = list(parts), time.perf_counter()
    while len(fresh) < _MOST_TRIES:
        idle_since = time.perf_counter()
        checker.fill(checker.ordinary_fill, checker.new_draw())
        if fresh:
            time.sleep(_SETTLE)
        idle_seconds = time.perf_counter() - idle_since
        fresh.append(time_each())
        if not (suspects := list(filter(is_gross, suspects))):
            checker.before.check_effects(must_write=False)
            return
        is_late = ranks.slowest(time.perf_counter() - start) > _PATIENCE
        if is_late and len(controls) >= _FEWEST_CONTROLS:
            break
        inputs.zero(checker.problem, context.scenario.overwrites)
        time_each()
        time.sleep(idle_seconds)
        controls.append(time_each())
    name = suspects[0]
    best = f"{min(one[name] for one in fresh):,.0f} us at best in {len(fresh)} tries"
    raise PointFailed(
        "wrong",
        f"its time depends on the values: on new ones {name} takes {best}, against"
        f" {timed_us[name]:,.1f} us in the timing\n"
        "inputs: new values for each call, which suggests a stored answer, or skipped zeros",
    )
