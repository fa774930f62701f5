"""The order of a point's checks, before and after its timing. The ranks meet after each."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from statistics import median
from typing import Any

from sweeper.results.point import Times
from sweeper.worker.coordinator import RankCoordinator
from sweeper.worker.failure import PointFailed
from sweeper.worker.measurement import Measurement
from sweeper.worker.repeats import check_repeats
from sweeper.worker.stored_answer import check_time_on_new_values


def before_timing(measurement: Measurement, coordinator: RankCoordinator) -> bool:
    """Returns whether the backend works in place."""
    try:
        in_place = any(coordinator.together(measurement, measurement.check_first_call))
    except PointFailed as failed:
        errors = failed.failure.errors
        if not errors or errors.checked_fraction == 1 or measurement.entry.exact_options:
            raise
        measurement.result.failure = failed.failure  # whatever the next call does
        lines = [failed.failure.reason, *_pattern_among_all_rows(measurement, coordinator)]
        raise PointFailed("wrong", "\n".join(lines), errors) from None
    _refuse_empty_reference(measurement)
    return in_place


def after_timing(
    measurement: Measurement, coordinator: RankCoordinator, times: Times | None
) -> None:
    """A stale answer would fail every input set, so new ordinary values come first."""
    together = partial(coordinator.together, measurement)
    checker, context = measurement.checker, measurement.context
    together(measurement.check_inputs_whole)
    together(measurement.check_on_new_values)
    together(measurement.check_timed_graph)
    for input_set in context.input_sets:
        together(partial(measurement.fill_input_set, input_set))
        together(partial(measurement.check_input_set, input_set))
    _refuse_empty_reference(measurement)
    seconds = context.job.timing.max_time
    if times:
        seconds = sum(times.samples_us) * times.iterations / 1e6
        for parts, timed_us in _timed_parts(measurement, times):
            together(partial(check_time_on_new_values, checker, parts, timed_us))
    # The test for a stored answer leaves new ordinary values, but a bound's are new only in part.
    if not times or measurement.entry.kind == "bound" or context.scenario.overwrites:
        together(measurement.refill)
    together(partial(check_repeats, checker, measurement.checked, measurement.timed, seconds))


def _timed_parts(
    measurement: Measurement, times: Times
) -> Iterator[tuple[Mapping[str, Callable[[], Any]], dict[str, float]]]:
    """The whole call, then its stages: the others could hide a stored answer in one of them."""
    yield {"a call": measurement.single}, {"a call": median(times.samples_us)}
    if times.stages and not measurement.context.graphed:  # a graph would replay a stale answer
        stages = {str(name): stage for name, stage in measurement.runs[-1].stages.items()}
        yield stages, {name: median(samples) for name, samples in times.stages.items()}


def _pattern_among_all_rows(measurement: Measurement, coordinator: RankCoordinator) -> list[str]:
    """A sample of rows blurs it: "from token 64" would read as "from token 66"."""
    together = partial(coordinator.together, measurement)
    if fuller := next((one for one in measurement.context.input_sets if one.reference), None):
        with suppress(PointFailed):
            together(partial(measurement.fill_input_set, fuller))
            by_rank = together(partial(measurement.pattern_on, fuller))
            return [f"on {fuller.name}: {pattern}" for pattern in by_rank if pattern][:1]
    return []


def _refuse_empty_reference(measurement: Measurement) -> None:
    if all(measurement.context.ranks.gather(measurement.checker.had_empty_reference)):
        raise measurement.checker.bad_reference("is empty")
