"""Makes a backend's calls into a warm timer: how many calls a graph holds, and a sample."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sweeper.contract import Run
from sweeper.worker.case_context import CaseContext
from sweeper.worker.graphs import capture
from sweeper.worker.separator import separator_of
from sweeper.worker.timers import Isolated, Timer, rest_for

# In seconds. A sample is long enough to dwarf the clock's own cost, and no longer: many short
# samples pin the median down sooner than a few long ones.
_WARM_UP = {"cpu": 0.003, "cuda": 0.010}
_SAMPLE = {"cpu": 0.0002, "cuda": 0.001}
_GRAPH = 0.0011  # the calls of one graph, as they take when launched eagerly
_LEAD_IN = 0.005  # a round shorter than this is played once, unclocked, before each sample
_GRAPH_CALLS = 64
_FIXED_GRAPH_CALLS = 1024
_EVICTING_ROUNDS = 8
_BACKLOG = 0.1  # of an eager sample, left to the device when the host has launched it all


def make_timer(runs: Sequence[Run], context: CaseContext, isolated: Isolated) -> Timer:
    """A warm timer that calls `runs` in turn. All ranks make the same number of calls."""
    ranks, timing = context.ranks, context.job.timing
    separator = separator_of(ranks) if ranks.on_gpu and not context.overlaps else None
    timer = Timer(ranks, in_turn(runs), len(runs), False, context.evict, isolated)
    timer.rest, timer.warmup = rest_for(context.case.work, ranks), timing.warmup or 0
    if timer.warmup:
        isolated(in_turn([runs[call % len(runs)] for call in range(timer.warmup)]))
    if context.graphed:
        calls = _graph_calls(timer, timing.iterations)
        before_each = [separator.launch] if separator else []
        graph = isolated(partial(capture, runs, calls, *before_each))
        # A replay runs none of the backend's Python, so it needs no isolation.
        timer = Timer(ranks, graph, calls, True, timer.evict, rest=timer.rest, warmup=timer.warmup)
        timer.separator_us = separator.us if separator else 0.0
        timer.play()  # the first replay uploads the graph

    if timing.warmup is None:
        round_seconds = _warm_up(timer)
    elif timer.graphed or timing.iterations is None:
        round_seconds = ranks.slowest(timer.seconds(1))
    else:
        round_seconds = math.inf  # all counts are fixed, so no further call is made
    if timing.iterations is not None:
        timer.rounds = timing.iterations // timer.calls
    else:
        timer.rounds = max(1, round(_SAMPLE[ranks.device.type] / max(round_seconds, 1e-8)))
        timer.rounds = min(timer.rounds, _EVICTING_ROUNDS) if timer.evict else timer.rounds
    timer.lead_in = round_seconds < _LEAD_IN and (timer.graphed or timing.iterations is None)

    # Eager calls can overlap only where they queue up on the device. Elsewhere a separator would
    # merely add the host's cost of launching it.
    if (
        separator
        and not timer.graphed
        and ranks.slowest(isolated(partial(_backlog, timer))) > _BACKLOG
    ):
        separated = [one for run in runs for one in (Run(separator.launch), run)]
        timer = replace(timer, play=in_turn(separated), separator_us=separator.us)
    return timer


def in_turn(runs: Sequence[Run]) -> Callable[[], Any]:
    *others, last = (run.call for run in runs)

    def play() -> Any:
        for call in others:
            call()
        return last()

    return play if others else last


def _graph_calls(eager: Timer, iterations: int | None) -> int:
    """How many calls one graph holds: whole rounds, and enough to hide the cost of its launch."""
    if eager.evict:
        return eager.calls
    if iterations is not None:
        multiples = range(eager.calls, _FIXED_GRAPH_CALLS + 1, eager.calls)
        return max(calls for calls in multiples if iterations % calls == 0)
    rounds = math.ceil(_GRAPH / eager.ranks.slowest(eager.seconds(1)))
    return eager.calls * min(rounds, _GRAPH_CALLS // eager.calls)


def _warm_up(timer: Timer) -> float:
    """Play until the warm-up time has passed. Returns the seconds that a round then takes."""
    rounds, spent = 1, 0.0
    while True:
        start = time.perf_counter()
        seconds = timer.seconds(rounds)
        clocked, passed = timer.ranks.gather_numbers(seconds, time.perf_counter() - start)
        timer.warmup += rounds * timer.calls
        spent += max(passed)
        if spent >= _WARM_UP[timer.ranks.device.type]:
            return max(clocked) / rounds
        left = (_WARM_UP[timer.ranks.device.type] - spent) / max(passed) * rounds
        rounds = min(4 * rounds, math.ceil(left))


def _backlog(eager: Timer) -> float:
    """The share of a sample that the host spends waiting for the device at its end."""
    eager.ranks.synchronize()
    start = time.perf_counter()
    for _ in range(eager.rounds):
        eager.play()
    launched = time.perf_counter()
    eager.ranks.synchronize()
    return 1 - (launched - start) / (time.perf_counter() - start)
