"""The worker's loop for one case: check each backend alone, time them in turns, check again."""

import gc
from dataclasses import replace
from functools import partial
from statistics import median

from sweeper.plan.limits import VARIANTS_AT_ONCE
from sweeper.results.point import Times
from sweeper.worker import check, checks, late_rank, memory, provenance, sampling, side_timings
from sweeper.worker.case_context import CaseContext
from sweeper.worker.coordinator import RankCoordinator
from sweeper.worker.failure import CAPTURING, PointFailed, name_ranks
from sweeper.worker.measurement import Measurement

_NO_ROOM = "timed apart from other backends of its shape, for lack of memory"
_IN_A_GRID = "timed apart from the baseline: it lost to another variant, which went on in its place"


def measure_case(context: CaseContext, coordinator: RankCoordinator) -> None:
    """A large grid runs in groups, and each group's fastest variant joins the next group.

    The last group also holds the other backends. So the best variant takes turns with them, and
    its row comes from new samples, not from those by which it won.
    """
    job, waiting, warnings = context.job, list(context.case.points), list[str]()
    entries = {point: job.backends[place] for point, place in context.case.points.items()}
    variants = {p for p, entry in entries.items() if entry.grid and entry.name != job.baseline}
    if len(variants) > VARIANTS_AT_ONCE:
        waiting.sort(key=lambda point: point not in variants)
    while waiting:  # once, unless the backends do not fit in memory together
        group: list[Measurement] = []
        points, waiting = waiting, []
        for point in points:
            is_full = sum(one.point in variants for one in group) == VARIANTS_AT_ONCE
            if is_full and point in variants:
                group = _keep_fastest(group, coordinator)
            measurement = Measurement(point, context)
            _check_and_warm_up(measurement, coordinator, alone=not group)
            if (failure := measurement.result.failure) is None and job.check_only:
                _finish([measurement], coordinator, [])
            elif failure is None:
                group.append(measurement)
            elif failure.status == "oom" and not failure.is_final and group:
                waiting.append(point)
            else:
                coordinator.report(measurement)
        _finish(sampling.take_turns(group, coordinator), coordinator, warnings)
        warnings = [_NO_ROOM]


def _check_and_warm_up(measurement: Measurement, coordinator: RankCoordinator, alone: bool) -> None:
    together = partial(coordinator.together, measurement)
    context = measurement.context
    coordinator.announce(measurement)
    with coordinator.turn(measurement, "preparing"):
        together(partial(measurement.load, coordinator.backends))
        together(partial(_check_room, context, alone))
        together(measurement.prepare)
    if not measurement.result.failure:
        with coordinator.turn(measurement, "making its first call"):
            in_place = checks.before_timing(measurement, coordinator)
            together(measurement.prepare_copies)
    if not measurement.result.failure:
        with coordinator.turn(measurement, CAPTURING if context.graphed else "warming up"):
            together(partial(measurement.warm_up, in_place))
            context.ranks.check_in_step()


def _check_room(context: CaseContext, alone: bool) -> None:
    needed = context.case.work.footprint * context.rotation.copies
    free = memory.free(context.ranks, needed)
    if needed * (1 if alone else 2) > free:  # beside others, leave room for its own buffers too
        sizes = f"{needed / 2**30:,.1f} GiB, and {free / 2**30:,.1f} GiB are free"
        is_final = needed > memory.capacity(context.ranks)
        raise PointFailed("oom", f"not tried: it needs {sizes}", is_final=is_final)


def _keep_fastest(group: list[Measurement], coordinator: RankCoordinator) -> list[Measurement]:
    """The others get their rows. The fastest is returned as it was before the timing."""
    spent = {one.point: one.spent for one in group}
    timed = sampling.take_turns(group, coordinator)
    timed.sort(key=lambda one: (one.entry.kind != "exact", median(map(max, one.samples))))
    _finish(timed[1:], coordinator, [_IN_A_GRID])
    gc.collect()
    for fastest in timed[:1]:
        fastest.samples, fastest.spent = [], spent[fastest.point]
    return timed[:1]


def _finish(timed: list[Measurement], coordinator: RankCoordinator, warnings: list[str]) -> None:
    clock, slowed = provenance.gpu_state(coordinator.ranks) if timed else (None, [])
    for measurement in timed:
        times, remarks = None, list(warnings)
        if measurement.samples:
            measurement.result.sm_clock_mhz, measurement.spent = clock, 0.0
            remarks += slowed
            with coordinator.turn(measurement, "being timed"):
                times = _times(measurement, remarks)
        if not measurement.result.failure:
            measurement.spent = 0.0  # the checks have a `timeout` of their own
            with coordinator.turn(measurement, "being checked again"):
                checks.after_timing(measurement, coordinator, times)
                if measurement.context.job.profile:
                    measurement.profile()
        if not measurement.result.failure:
            with coordinator.turn(measurement, "cleaning up"):
                _gather_result(measurement, times, remarks)
        if measurement.result.failure:
            measurement.result.plan_us = measurement.result.in_model_us = None
        coordinator.report(measurement)


def _times(measurement: Measurement, warnings: list[str]) -> Times:
    """Those of the samples, and what else is timed after them."""
    samples, timer, ranks = measurement.samples, measurement.timer, measurement.context.ranks
    slowest, by_rank = [*map(max, samples)], [*map(median, zip(*samples, strict=True))]
    stages, links = side_timings.sample_stages(measurement), side_timings.time_links(measurement)
    measurement.result.in_model_us = side_timings.time_in_model(measurement)
    measurement.result.plan_us = side_timings.time_planning(measurement)
    call = partial(measurement.checker.call, measurement.single, measurement.checker.quickly)
    if late := late_rank.find(call, by_rank, ranks):
        warnings.append(late)
    background = measurement.runs[-1].background
    return Times(slowest, by_rank, timer.warmup, timer.iterations, stages, background, links)


def _gather_result(measurement: Measurement, times: Times | None, warnings: list[str]) -> None:
    result, ranks, checker = measurement.result, measurement.context.ranks, measurement.checker
    local = replace(check.worst(checker.errors), checked_fraction=checker.checked_fraction)
    exact_error, checked_calls = checker.exact_error, checker.checked_calls
    del checker
    measurement.close()
    ranks.check_in_step()
    gathered = ranks.gather((local, measurement.peak_bytes, warnings))
    errors, peaks, remarks = zip(*gathered, strict=True)
    result.times, result.errors, result.checked_calls = times, check.worst(errors), checked_calls
    result.peak_bytes_by_rank = list(peaks) if ranks.on_gpu else None
    for remark in dict.fromkeys(remark for of_rank in remarks for remark in of_rank):
        who = [rank for rank, of_rank in enumerate(remarks) if remark in of_rank]
        result.warnings.append(name_ranks(who, len(remarks), unless_all=True) + remark)
    timing = measurement.context.job.timing
    if times and (shortfall := sampling.shortfall(times.samples_us, timing)):
        result.warnings.append(shortfall)
    if exact_error is not None:
        how = f"checked in its exact setting, with an error of {exact_error:.2g}"
        result.warnings.append(f"sparse: {how}")
