"""The clocks, and what one sample of them is."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import call
from typing import Any

import torch

from sweeper.contract import Work
from sweeper.worker.ranks import Ranks

Isolated = Callable[[Callable[[], Any]], Any]  # calls a function with a backend's state in place

_HEAVY = 50  # FLOPs for each byte
SHORTEST_US = 0.01  # for a call that launches nothing, whose time is the separator's noise


@dataclass
class Timer:
    """A sample is `rounds` plays of `calls` calls. `play` returns the last call's result."""

    ranks: Ranks
    play: Callable[[], Any]
    calls: int
    graphed: bool
    evict: Callable[[], object] | None = None
    isolated: Isolated = call
    rounds: int = 1
    lead_in: bool = False  # refills the cache after another backend's turn, and lines ranks up
    rest: float = 0.0  # idle time after each sample, for each second that it took
    separator_us: float = 0.0  # what `play` spends before each call
    warmup: int = 0

    @property
    def iterations(self) -> int:
        return self.rounds * self.calls

    def sample_us(self) -> float:
        with_separator = self.seconds(self.rounds) / self.iterations * 1e6
        return max(with_separator - self.separator_us, SHORTEST_US)

    def seconds(self, rounds: int) -> float:
        seconds: float = self.isolated(partial(self._seconds, rounds))
        return seconds

    def _seconds(self, rounds: int) -> float:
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
