"""What is timed after a point's samples: its stages, its planning, and its call as in a model."""

from collections.abc import Sequence
from functools import partial
from statistics import median

from sweeper.contract import Run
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
    context, names = measurement.context, measurement.runs[-1].stages
    stages: dict[str, list[float]] = {}
    for name in names:
        runs = [Run(run.stages[name], capture=run.capture) for run in measurement.runs]
        timer = measurement.timer_of(runs)
        streams.use_two(timer.ranks)
        timer.ranks.gather_numbers(0)
        samples, seconds = stages.setdefault(str(name), []), 0.0
        while not (samples and is_done([samples], seconds, context.job.timing)):
            by_rank, took, _ = take_sample(timer, 0)
            samples.append(max(by_rank))
            seconds += took * len(names)  # the stages share one point's time
    return stages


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
    timer.ranks.gather_numbers(0)
    samples, seconds = list[float](), 0.0
    while len(samples) < FEWEST or (len(samples) < _MOST_PLANS and seconds < _PLANNING):
        by_rank, took, _ = take_sample(timer, 0)
        samples.append(max(by_rank))
        seconds += took
    return median(samples)


def time_in_model(measurement: Measurement) -> float | None:
    if not _is_in_model(measurement):
        return None
    return _among_other_layers(measurement, measurement.runs[-_LAYERS_IN_GRAPH:])


def _is_in_model(measurement: Measurement) -> bool:
    context = measurement.context
    is_collective = context.case.work.message_bytes is not None
    return context.job.timing.in_model and context.graphed and not is_collective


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
    ranks.gather_numbers(0)
    samples, seconds = list[float](), 0.0
    while len(samples) < FEWEST or (len(samples) < _MOST_IN_MODEL and seconds < _IN_MODEL):
        (without, _, _), (together, took, _) = (take_sample(timer, 0) for timer in timers)
        samples.append(max(together) - max(without))
        seconds += took
    return max(median(samples), SHORTEST_US)
