"""The worker's loop for one shape: check each backend alone, time them in turns, check again."""

import gc
import statistics
import time
from contextlib import chdir
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from sweeper.contract import Run
from sweeper.results.stats import summarise
from sweeper.worker import check, memory, provenance, stopping
from sweeper.worker.coordinator import CAPTURING, RankCoordinator
from sweeper.worker.failure import PointFailed, name_ranks
from sweeper.worker.measurement import CaseContext, Measurement
from sweeper.worker.timers import Timer

_APART = "timed apart from other backends of its shape, for lack of memory"


def measure_case(context: CaseContext, coordinator: RankCoordinator, traces: Path) -> None:
    waiting = list(context.case.points)
    warnings: list[str] = []
    while waiting:  # once, unless the backends do not fit in memory together
        timed_together: list[Measurement] = []
        points, waiting = waiting, []
        for point in points:
            measurement = Measurement(
                point, context.job.backends[context.case.points[point]], context
            )
            with chdir("."):  # a build may leave its own folder as the current one
                _check_and_warm_up(measurement, coordinator, alone=not timed_together)
            if "status" not in measurement.row:
                timed_together.append(measurement)
            elif measurement.row["status"] == "oom" and timed_together:
                waiting.append(point)
            else:
                coordinator.report(measurement)

        _sample_in_turns(timed_together, coordinator)
        clock, slowed = provenance.gpu_state(context.ranks) if timed_together else (None, [])
        for measurement in timed_together:
            measurement.row["sm_clock_mhz"] = clock
            _finish(measurement, coordinator, traces, warnings + slowed)
            coordinator.report(measurement)
        warnings = [_APART]


def _check_and_warm_up(measurement: Measurement, coordinator: RankCoordinator, alone: bool) -> None:
    """Take `entrant` as far as a warm timer, or give its row a status."""
    together = partial(coordinator.together, measurement)
    with coordinator.turn(measurement, "preparing"):
        together(measurement.load)
        together(partial(_check_room, measurement.context, alone))
        together(measurement.prepare)
    if "status" not in measurement.row:
        with coordinator.turn(measurement, "making its first call"):
            in_place = any(together(measurement.check_alone))
            together(measurement.prepare_copies)
    if "status" not in measurement.row:
        graphed = measurement.context.case.mode == "graph"
        with coordinator.turn(measurement, CAPTURING if graphed else "warming up"):
            together(partial(measurement.warm_up, in_place))


def _check_room(context: CaseContext, alone: bool) -> None:
    work = context.case.work
    needed = work.footprint * context.rotation.copies
    free = memory.free(context.ranks, needed)
    if needed * (1 if alone else 2) > free:  # beside others, leave room for its own buffers too
        gib = 2**30
        raise PointFailed(
            "oom",
            f"not tried: it needs {needed / gib:,.1f} GiB, and {free / gib:,.1f} GiB are free",
        )


def _sample_in_turns(timed_together: list[Measurement], coordinator: RankCoordinator) -> None:
    """Rounds go forwards, then backwards, so that drift hits all alike. Failures leave `field`."""
    slowest: dict[str, list[float]] = {measurement.point: [] for measurement in timed_together}
    seconds, rounds = 0.0, 0
    collecting = gc.isenabled()
    gc.disable()
    try:
        while timed_together:
            job, pressed = timed_together[0].context.job, False
            for measurement in timed_together[:: -1 if rounds % 2 else 1]:
                with coordinator.turn(measurement, "being timed"):
                    by_rank, took, spent = _sample(measurement.timer, measurement.spent)
                    measurement.samples.append(by_rank)
                    slowest[measurement.point].append(max(by_rank))
                    seconds += took
                    pressed |= spent + 4 * took > 0.8 * job.timeout  # keep time for the last check
                if "status" in measurement.row:
                    timed_together.remove(measurement)
                    coordinator.report(measurement)
            rounds += 1
            if pressed and rounds >= stopping.FEWEST and job.timing.samples is None:
                return
            samples = [slowest[measurement.point] for measurement in timed_together]
            if samples and stopping.is_done(samples, seconds, job.timing):
                return
    finally:
        if collecting:
            gc.enable()


def _sample(timer: Timer, spent: float) -> tuple[list[float], float, float]:
    """One sample of each rank, the seconds it took, and the most that a rank has `spent` by now.

    Gathering them is also the meeting before the next sample.
    """
    start = time.perf_counter()
    local_us = timer.sample_us()
    by_rank, took, before = timer.ranks.gather_numbers(local_us, time.perf_counter() - start, spent)
    return list(by_rank), max(took), max(before) + max(took)


def _finish(
    measurement: Measurement, coordinator: RankCoordinator, traces: Path, warnings: list[str]
) -> None:
    context, ranks = measurement.context, measurement.context.ranks
    with coordinator.turn(measurement, "being checked again"):
        timed = _time_columns(measurement) | _stage_columns(measurement)
        coordinator.together(measurement, measurement.check_again)
        if context.job.profile:
            from sweeper.worker.profile import trace_call

            suffix = f"-rank{ranks.rank}" if ranks.world_size > 1 else ""
            path = traces / f"{measurement.point}{suffix}.json"
            measurement.row["kernels"] = trace_call(measurement.runs[-1], path, ranks)
    if "status" in measurement.row:
        return
    with coordinator.turn(measurement, "cleaning up"):
        measurement.close()
        errors, peaks, remarks = zip(
            *ranks.gather((check.worst(measurement.errors), measurement.peak_bytes, warnings)),
            strict=True,
        )
        warnings = _from_ranks(remarks)
        if shortfall := stopping.shortfall(timed["samples_us"], context.job.timing):
            warnings.append(shortfall)
        if measurement.exact_error is not None:
            warnings.append(
                f"sparse: checked in its exact setting, "
                f"with an error of {measurement.exact_error:.2g}"
            )
        measurement.row |= timed | asdict(check.worst(errors))
        measurement.row |= {
            "status": "ok",
            "warnings": warnings,
            "peak_bytes_by_rank": list(peaks) if ranks.on_gpu else None,
        }


def _from_ranks(remarks: tuple[list[str], ...]) -> list[str]:
    """Each remark once, with the ranks that made it unless all did."""
    warnings = []
    for remark in dict.fromkeys(remark for of_rank in remarks for remark in of_rank):
        ranks = [rank for rank, of_rank in enumerate(remarks) if remark in of_rank]
        who = "" if len(ranks) == len(remarks) else name_ranks(ranks, len(remarks))
        warnings.append(who + remark)
    return warnings


def _time_columns(measurement: Measurement) -> dict[str, Any]:
    samples = [max(by_rank) for by_rank in measurement.samples]
    return summarise(samples) | {
        "samples_us": samples,
        "median_us_by_rank": [
            statistics.median(of_rank) for of_rank in zip(*measurement.samples, strict=True)
        ],
        "warmup": measurement.timer.warmup,
        "iterations": measurement.timer.iterations,
    }


def _stage_columns(measurement: Measurement) -> dict[str, Any]:
    """Each stage is timed by itself, after the total, so that the total holds no extra clock."""
    names, timing = list(measurement.runs[-1].stages), measurement.context.job.timing
    columns: dict[str, Any] = {"stages": names or None}
    for name in names:
        runs = [Run(run.stages[name], capture=run.capture) for run in measurement.runs]
        timer = measurement.context.timer(runs)
        timer.ranks.gather_numbers(0)
        samples: list[float] = []
        seconds = 0.0
        while not samples or not stopping.is_done([samples], seconds * len(names), timing):
            by_rank, took, _ = _sample(timer, 0)
            samples.append(max(by_rank))
            seconds += took
        columns |= {
            f"{name}_us": statistics.median(samples),
            f"{name}_min_us": min(samples),
            f"{name}_max_us": max(samples),
        }
    return columns
