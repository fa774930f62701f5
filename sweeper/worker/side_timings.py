"""What is timed after a point's samples: its parts, its planning, and its call as in a model."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import median
from typing import Any

from sweeper.contract import Run
from sweeper.results.point import Links
from sweeper.worker import streams
from sweeper.worker.graphs import capture
from sweeper.worker.measurement import Measurement
from sweeper.worker.other_layers import other_layers_of
from sweeper.worker.sampling import FEWEST, is_done, take_sample
from sweeper.worker.separator import separator_of
from sweeper.worker.timers import SHORTEST_US, Timer

_MOST_PLANS, _PLANNING = 7, 0.005  # samples of a backend's planning, and their seconds
_PLANS_IN_GRAPH = 16
_MOST_IN_MODEL, _IN_MODEL = 21, 0.25  # pairs of samples, and their seconds
_LAYERS_IN_GRAPH = 24


def sample_stages(measurement: Measurement) -> dict[str, list[float]]:
    """Each stage is timed by itself, after the total, so that the total holds no extra clock."""
    parts = _sample_parts(measurement, lambda run: [*run.stages.values()])
    names = map(str, measurement.runs[-1].stages)
    return {name: [*map(max, samples)] for name, samples in zip(names, parts, strict=True)}


def time_links(measurement: Measurement) -> Links | None:
    """The ranks meet before each sample, so a rank's time in a round is that of its own pair."""
    ranks, rounds = measurement.context.ranks, measurement.runs[-1].rounds
    if not rounds:
        return None
    parts = _sample_parts(measurement, lambda run: [call for _, call in run.rounds])
    own = {
        peer: [sample[ranks.rank] for sample in samples]
        for (peer, _), samples in zip(rounds, parts, strict=True)
    }
    by_peer = [own.get(peer) for peer in range(ranks.world_size)]
    return Links(
        link_us=ranks.gather([median(samples) if samples else None for samples in by_peer]),
        link_min_us=ranks.gather([min(samples) if samples else None for samples in by_peer]),
    )


def time_planning(measurement: Measurement) -> float | None:
    """The us of `Run.plan`: the device's in a graph, or the host's until the device is done too."""
    run, ranks = measurement.runs[-1], measurement.context.ranks
    if run.plan is None:
        return None
    if run.plan_on_device and _is_in_model(measurement):
        return _among_other_layers(measurement, [Run(run.plan)])
    if run.plan_on_device and measurement.context.graphed:
        separator = separator_of(ranks)
        plans = partial(capture, [Run(run.plan)], _PLANS_IN_GRAPH, separator.launch)
        replay = measurement.isolation.resume(plans)
        timer = Timer(ranks, replay, _PLANS_IN_GRAPH, True, lead_in=True, separator_us=separator.us)
    else:
        timer = Timer(ranks, run.plan, 1, False, isolated=measurement.isolation.resume)
    return median(us for (us,) in _few_samples([timer], _MOST_PLANS, _PLANNING))


def time_in_model(measurement: Measurement) -> float | None:
    if not _is_in_model(measurement):
        return None
    return _among_other_layers(measurement, measurement.runs[-_LAYERS_IN_GRAPH:])


def _is_in_model(measurement: Measurement) -> bool:
    context = measurement.context
    return context.job.timing.in_model and context.graphed and not context.case.is_collective


def _among_other_layers(measurement: Measurement, runs: Sequence[Run]) -> float:
    """The us that a call adds to a graph of other layers. The two graphs take turns."""
    ranks, others = measurement.context.ranks, other_layers_of(measurement.context.ranks)
    captures = (
        partial(capture, [Run(others.launch)], _LAYERS_IN_GRAPH),
        partial(capture, runs, _LAYERS_IN_GRAPH, others.launch),
    )
    timers = [
        Timer(ranks, graph, _LAYERS_IN_GRAPH, True, lead_in=True, rest=measurement.timer.rest)
        for graph in map(measurement.isolation.resume, captures)
    ]
    streams.use_two(ranks)
    samples = _few_samples(timers, _MOST_IN_MODEL, _IN_MODEL)
    return max(median(together - without for without, together in samples), SHORTEST_US)


def _few_samples(timers: Sequence[Timer], most: int, enough_seconds: float) -> list[list[float]]:
    """[sample][timer], each the slowest rank's. The seconds are those of the last timer."""
    timers[0].ranks.gather_numbers(0)
    samples, seconds = list[list[float]](), 0.0
    while len(samples) < FEWEST or (len(samples) < most and seconds < enough_seconds):
        by_rank, took, _ = zip(*(take_sample(timer, 0) for timer in timers), strict=True)
        samples.append([*map(max, by_rank)])
        seconds += took[-1]
    return samples


def _sample_parts(
    measurement: Measurement, parts_of: Callable[[Run], Sequence[Callable[[], Any]]]
) -> Iterator[list[list[float]]]:
    """For each part of the call, [sample][rank]. The parts share one point's time."""
    timing, count = measurement.context.job.timing, len(parts_of(measurement.runs[-1]))
    for part in range(count):
        runs = [Run(parts_of(run)[part], capture=run.capture) for run in measurement.runs]
        timer = measurement.timer_of(runs)
        streams.use_two(timer.ranks)
        timer.ranks.gather_numbers(0)
        samples, slowest, seconds = list[list[float]](), list[float](), 0.0
        while not (samples and is_done([slowest], seconds, timing)):
            by_rank, took, _ = take_sample(timer, 0)
            samples.append(by_rank)
            slowest.append(max(by_rank))
            seconds += took * count
        yield samples
