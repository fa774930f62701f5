"""Takes the samples of a case's backends in turns, and decides when they are enough."""

import gc
import time
from collections.abc import Sequence

from sweeper.plan.plan import Timing
from sweeper.results.stats import imprecision
from sweeper.worker import streams
from sweeper.worker.coordinator import RankCoordinator
from sweeper.worker.measurement import Measurement
from sweeper.worker.timers import Timer

FEWEST = 3  # samples, however long they take


def take_turns(group: list[Measurement], coordinator: RankCoordinator) -> list[Measurement]:
    """Rounds go forwards, then backwards, so that drift hits all alike. Returns those that last."""
    slowest: dict[str, list[float]] = {measurement.point: [] for measurement in group}
    seconds, rounds, done, collecting = 0.0, 0, False, gc.isenabled()
    streams.use_two(coordinator.ranks)
    gc.disable()
    try:
        while group and not done:
            job, near_timeout = group[0].context.job, False
            for measurement in group[:: -1 if rounds % 2 else 1]:
                with coordinator.turn(measurement, "being timed"):
                    by_rank, took, spent = take_sample(measurement.timer, measurement.spent)
                    measurement.samples.append(by_rank)
                    slowest[measurement.point].append(max(by_rank))
                    seconds += took
                    near_timeout |= spent + 4 * took > 0.8 * job.timeout  # it may slow down
                if measurement.result.failure:
                    coordinator.report(measurement)
            group, rounds = [one for one in group if not one.result.failure], rounds + 1
            done = near_timeout and rounds >= FEWEST and job.timing.samples is None
            if group and not done:
                done = is_done([slowest[one.point] for one in group], seconds, job.timing)
    finally:
        if collecting:
            gc.enable()
    return group


def is_done(samples: Sequence[Sequence[float]], seconds: float, timing: Timing) -> bool:
    """`samples` holds each backend's, and `seconds` is what they took. All ranks decide alike."""
    taken = min(map(len, samples))
    if timing.samples is not None:
        return taken >= timing.samples
    if seconds >= timing.max_time * len(samples) and taken >= FEWEST:
        return True
    if taken < timing.min_samples:
        return False
    if timing.enough_time is not None and seconds >= timing.enough_time * len(samples):
        return True
    if taken % (1 + taken // 64):  # sorting the samples must not take more time than they do
        return False
    return all(imprecision(of_backend) <= timing.precision for of_backend in samples)


def shortfall(samples: Sequence[float], timing: Timing) -> str | None:
    """The warning for a row that time ran out on."""
    if timing.samples is not None:
        return None
    if len(samples) < max(timing.min_samples, 6):
        return f"short of precision: only {len(samples)} samples"
    if (reached := imprecision(samples)) > timing.precision:
        return f"short of precision: within {reached:.1%}, not {timing.precision * 100:g}%"
    return None


def take_sample(timer: Timer, spent: float) -> tuple[list[float], float, float]:
    """One sample of each rank, the seconds it took, and the most that a rank has `spent` by now.

    Gathering them is also the meeting before the next sample.
    """
    start = time.perf_counter()
    local_us = timer.sample_us()
    by_rank, took, before = timer.ranks.gather_numbers(local_us, time.perf_counter() - start, spent)
    return list(by_rank), max(took), max(before) + max(took)
