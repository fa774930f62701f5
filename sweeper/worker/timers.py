"""Turns a backend's calls into samples: warms them up, captures them, and clocks them."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from sweeper.contract import Run, Work
from sweeper.plan.plan import Timing
from sweeper.worker.ranks import Ranks

# In seconds. A sample is long enough to dwarf the clock's own cost, and no longer: many short
# samples pin the median down sooner than a few long ones.
_WARM_UP = {"cpu": 0.003, "cuda": 0.010}
_SAMPLE = {"cpu": 0.0002, "cuda": 0.001}
_GRAPH = 0.0015  # the calls of one graph, as they take when launched eagerly
_LEAD_IN = 0.005  # a round shorter than this is played once, unclocked, before each sample
_GRAPH_CALLS = 64
_FIXED_GRAPH_CALLS = 1024
_EVICTING_ROUNDS = 8
_HEAVY = 50  # FLOPs for each byte
_capture_stream = cache(torch.cuda.Stream)


@dataclass
class Timer:
    """A sample is `rounds` plays of `calls` calls. `play` returns the last call's result."""

    ranks: Ranks
    play: Callable[[], Any]
    calls: int
    graphed: bool
    evict: Callable[[], object] | None
    rounds: int = 1
    lead_in: bool = False  # refills the cache after another backend's turn, and lines ranks up
    rest: float = 0.0  # idle time after each sample, for each second that it took
    warmup: int = 0

    @property
    def iterations(self) -> int:
        return self.rounds * self.calls

    def sample_us(self) -> float:
        return self.seconds(self.rounds) / self.iterations * 1e6

    def seconds(self, rounds: int) -> float:
        clock = self._device_clock if self.graphed else self._host_clock
        start = time.perf_counter()
        if self.evict is None:
            seconds = clock(self.play if self.lead_in else None, rounds)
        else:
            seconds = sum(clock(self.evict, 1) for _ in range(rounds))
        if self.rest:
            time.sleep(self.rest * (time.perf_counter() - start))
        return seconds

    def _host_clock(self, before: Callable[[], object] | None, rounds: int) -> float:
        play = self.play
        if before:
            before()
        self.ranks.synchronize()
        start = time.perf_counter()
        for _ in range(rounds):
            play()
        self.ranks.synchronize()
        return time.perf_counter() - start

    def _device_clock(self, before: Callable[[], object] | None, rounds: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        if before:  # the device is still busy with it while the host queues the rest
            before()
        start.record()
        for _ in range(rounds):
            self.play()
        end.record()
        self.ranks.synchronize()
        return float(start.elapsed_time(end)) / 1e3


def rest_for(work: Work, ranks: Ranks) -> float:
    """Matrix work that never pauses drives a GPU into its power cap within some 30 ms.

    The clock then falls by up to 15%, at a moment that depends on what ran before. With a rest
    after each sample it stays up, and a figure repeats.
    """
    return 1.0 if ranks.on_gpu and (work.flops or 0) > _HEAVY * (work.bytes or 0) else 0.0


def make_timer(
    runs: Sequence[Run],
    graphed: bool,
    evict: Callable[[], object] | None,
    timing: Timing,
    ranks: Ranks,
    rest: float,
) -> Timer:
    """A warm timer that calls `runs` in turn. All ranks make the same number of calls."""
    timer = Timer(ranks, _in_turn(runs), len(runs), False, evict, rest=rest)
    for call in range(timing.warmup or 0):
        runs[call % len(runs)]()
    if graphed:
        calls = _graph_calls(timer, timing.iterations)
        timer = Timer(ranks, capture(runs, calls), calls, True, evict, rest=rest)
        timer.play()  # the first replay uploads the graph
    timer.warmup = timing.warmup or 0

    if timing.warmup is None:
        round_seconds = _warm_up(timer)
    elif graphed or timing.iterations is None:
        round_seconds = ranks.slowest(timer.seconds(1))
    else:
        round_seconds = math.inf  # all counts are fixed, so no further call is made
    if timing.iterations is not None:
        timer.rounds = timing.iterations // timer.calls
    else:
        timer.rounds = math.ceil(_SAMPLE[ranks.device.type] / max(round_seconds, 1e-8))
        timer.rounds = min(timer.rounds, _EVICTING_ROUNDS) if evict else timer.rounds
    timer.lead_in = round_seconds < _LEAD_IN and (graphed or timing.iterations is None)
    return timer


def capture(runs: Sequence[Run], calls: int) -> Callable[[], Any]:
    """A function that replays `calls` calls of `runs` in turn, and returns the last result."""
    graph = torch.cuda.CUDAGraph()
    results: list[Any] = [None] * len(runs)  # kept, so that each copy has an output of its own
    torch.cuda.synchronize()
    with torch.cuda.stream(_capture_stream()):
        runs[-1]()  # libraries set up a workspace for each stream on first use
    torch.cuda.synchronize()
    with ExitStack() as contexts:
        offered = [contexts.enter_context(run.capture()) for run in runs if run.capture]
        streams = [one for one in offered if isinstance(one, torch.cuda.Stream)]
        with torch.cuda.stream(streams[-1] if streams else _capture_stream()):
            # Not torch.cuda.graph, which empties the allocator's cache each time.
            graph.capture_begin(capture_error_mode="thread_local")
            for call in range(calls):
                results[call % len(runs)] = None
                results[call % len(runs)] = runs[call % len(runs)]()
            graph.capture_end()

    def replay() -> Any:
        graph.replay()
        return results[-1]

    return replay


def _in_turn(runs: Sequence[Run]) -> Callable[[], Any]:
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
