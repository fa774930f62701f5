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
from sweeper.worker import check, memory, origin, stopping
from sweeper.worker.entrant import Course, Entrant
from sweeper.worker.referee import CAPTURING, Referee
from sweeper.worker.timers import Timer
from sweeper.worker.verdict import Verdict, name_ranks

_APART = "timed apart from other backends of its shape, for lack of memory"


def run_race(course: Course, referee: Referee, traces: Path) -> None:
    waiting = list(course.race.points)
    warnings: list[str] = []
    while waiting:  # once, unless the backends do not fit in memory together
        field: list[Entrant] = []
        points, waiting = waiting, []
        for point in points:
            entrant = Entrant(point, course.job.backends[course.race.points[point]], course)
            with chdir("."):  # a build may leave its own folder as the current one
                _qualify(entrant, referee, alone=not field)
            if "status" not in entrant.row:
                field.append(entrant)
            elif entrant.row["status"] == "oom" and field:
                waiting.append(point)
            else:
                referee.report(entrant)

        _sample_in_turns(field, referee)
        clock, slowed = origin.gpu_state(course.ranks) if field else (None, [])
        for entrant in field:
            entrant.row["sm_clock_mhz"] = clock
            _finish(entrant, referee, traces, warnings + slowed)
            referee.report(entrant)
        warnings = [_APART]


def _qualify(entrant: Entrant, referee: Referee, alone: bool) -> None:
    """Take `entrant` as far as a warm timer, or give its row a status."""
    together = partial(referee.together, entrant)
    with referee.turn(entrant, "preparing"):
        together(entrant.load)
        together(partial(_check_room, entrant.course, alone))
        together(entrant.prepare)
    if "status" not in entrant.row:
        with referee.turn(entrant, "making its first call"):
            in_place = any(together(entrant.check_alone))
            together(entrant.prepare_copies)
    if "status" not in entrant.row:
        graphed = entrant.course.race.mode == "graph"
        with referee.turn(entrant, CAPTURING if graphed else "warming up"):
            together(partial(entrant.warm_up, in_place))


def _check_room(course: Course, alone: bool) -> None:
    work = course.race.work
    needed = work.footprint * course.rotation.copies
    free = memory.free(course.ranks, needed)
    if needed * (1 if alone else 2) > free:  # beside others, leave room for its own buffers too
        gib = 2**30
        raise Verdict(
            "oom",
            f"not tried: it needs {needed / gib:,.1f} GiB, and {free / gib:,.1f} GiB are free",
        )


def _sample_in_turns(field: list[Entrant], referee: Referee) -> None:
    """Rounds go forwards, then backwards, so that drift hits all alike. Failures leave `field`."""
    slowest: dict[str, list[float]] = {entrant.point: [] for entrant in field}
    seconds, rounds = 0.0, 0
    collecting = gc.isenabled()
    gc.disable()
    try:
        while field:
            job, pressed = field[0].course.job, False
            for entrant in field[:: -1 if rounds % 2 else 1]:
                with referee.turn(entrant, "being timed"):
                    by_rank, took, spent = _sample(entrant.timer, entrant.spent)
                    entrant.samples.append(by_rank)
                    slowest[entrant.point].append(max(by_rank))
                    seconds += took
                    pressed |= spent + 4 * took > 0.8 * job.timeout  # keep time for the last check
                if "status" in entrant.row:
                    field.remove(entrant)
                    referee.report(entrant)
            rounds += 1
            if pressed and rounds >= stopping.FEWEST and job.timing.samples is None:
                return
            samples = [slowest[entrant.point] for entrant in field]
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
    own = timer.sample_us()
    by_rank, took, before = timer.ranks.gather_numbers(own, time.perf_counter() - start, spent)
    return list(by_rank), max(took), max(before) + max(took)


def _finish(entrant: Entrant, referee: Referee, traces: Path, warnings: list[str]) -> None:
    course, ranks = entrant.course, entrant.course.ranks
    with referee.turn(entrant, "being checked again"):
        timed = _time_columns(entrant) | _stage_columns(entrant)
        referee.together(entrant, entrant.check_again)
        if course.job.profile:
            from sweeper.worker.profile import trace_call

            suffix = f"-rank{ranks.rank}" if ranks.world_size > 1 else ""
            path = traces / f"{entrant.point}{suffix}.json"
            entrant.row["kernels"] = trace_call(entrant.runs[-1], path, ranks)
    if "status" in entrant.row:
        return
    with referee.turn(entrant, "cleaning up"):
        entrant.close()
        errors, peaks, remarks = zip(
            *ranks.gather((check.worst(entrant.errors), entrant.peak_bytes, warnings)), strict=True
        )
        warnings = _from_ranks(remarks)
        if shortfall := stopping.shortfall(timed["samples_us"], course.job.timing):
            warnings.append(shortfall)
        if entrant.exact_error is not None:
            warnings.append(
                f"sparse: checked in its exact setting, with an error of {entrant.exact_error:.2g}"
            )
        entrant.row |= timed | asdict(check.worst(errors))
        entrant.row |= {
            "status": "ok",
            "warnings": warnings,
            "peak_bytes_by_rank": list(peaks) if ranks.on_gpu else None,
        }


def _from_ranks(remarks: tuple[list[str], ...]) -> list[str]:
    """Each remark once, with the ranks that made it unless all did."""
    warnings = []
    for remark in dict.fromkeys(remark for own in remarks for remark in own):
        ranks = [rank for rank, own in enumerate(remarks) if remark in own]
        who = "" if len(ranks) == len(remarks) else name_ranks(ranks, len(remarks))
        warnings.append(who + remark)
    return warnings


def _time_columns(entrant: Entrant) -> dict[str, Any]:
    samples = [max(by_rank) for by_rank in entrant.samples]
    return summarise(samples) | {
        "samples_us": samples,
        "median_us_by_rank": [statistics.median(own) for own in zip(*entrant.samples, strict=True)],
        "warmup": entrant.timer.warmup,
        "iterations": entrant.timer.iterations,
    }


def _stage_columns(entrant: Entrant) -> dict[str, Any]:
    """Each stage is timed by itself, after the total, so that the total holds no extra clock."""
    names, timing = list(entrant.runs[-1].stages), entrant.course.job.timing
    columns: dict[str, Any] = {"stages": names or None}
    for name in names:
        runs = [Run(run.stages[name], capture=run.capture) for run in entrant.runs]
        timer = entrant.course.timer(runs)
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
