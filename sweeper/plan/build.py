"""Multiplies each job's axes out into cases and points."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any, Protocol

from sweeper.contract import Scenario
from sweeper.errors import ConfigError, brief, place_of
from sweeper.plan import identity, limits
from sweeper.plan.axes import Axes, expand, size
from sweeper.plan.plain import plain, plain_work
from sweeper.plan.plan import Case, Job
from sweeper.plan.sums import Sums
from sweeper.results.schema import RESERVED
from sweeper.results.terms import Term

Note = Callable[[str], None]  # is told how sweeper read something, where a user should see that


class Trace(Protocol):
    @property
    def samples(self) -> int | None:
        """The batches of each size. None stands for one, of the trace's first requests."""

    @property
    def has_outputs(self) -> bool: ...

    def batches(self, size: int, decoding: bool) -> list[list[int]]: ...


@dataclass(frozen=True)
class Layers:
    """One of a model's layer groups, or its plain form. Each shape is run for each of these."""

    name: str | None = None
    count: int | None = None
    params: Mapping[str, Any] = field(default_factory=dict)  # for those that a shape leaves open
    is_group: bool = True


@dataclass(frozen=True)
class JobConfig:
    """One combination of a sweep's settings, resolved and validated."""

    job: Job
    scenario: Scenario[Any]
    shapes: Sequence[Axes]  # of each listed shape: its parameters, dtype, mode, l2 and label
    swept: Axes  # parameters that replace the shapes' own: for each, an axis for each Hydra job
    trace: Trace | None
    labels: set[str]  # of the listed shapes, also those that `only` left out
    layers: Sequence[Layers] = (Layers(),)
    # What a case leaves out of its model, by the names of its groups and its given parameters.
    left_out: Callable[[Sequence[str], Mapping[str, Any]], Sequence[str]] | None = None
    terms: Sequence[Term] = ()  # in a step, that of each shape

    @cached_property
    def defaults(self) -> dict[str, Any]:
        where, params = f"{self.job.scenario}: the default of", self.scenario.params
        return {name: plain(param.default, f"{where} {name}") for name, param in params.items()}

    def all_shapes(self) -> list[Axes]:
        """The axes of each listed shape, with the values of all its Hydra jobs."""
        joined = {name: list(chain.from_iterable(axes)) for name, axes in self.swept.items()}
        return [{**axes, **joined} for axes in self.shapes]


def within_limits(configs: Iterable[JobConfig]) -> Iterator[JobConfig]:
    """Refuse too large a plan by the lengths of its axes, before any point is made."""
    points, requests, limit = 0, 0, f"the limit of {limits.POINTS:,}"
    for config in configs:
        ragged = any(param.kind == "lengths" for param in config.scenario.params.values())
        samples = (config.trace and config.trace.samples) or 1
        for axes in config.all_shapes():
            shapes = size(axes) * len(config.layers) * samples
            points += shapes * len(config.job.backends)
            batches = axes.get(config.scenario.requests, [1]) if ragged else [0]
            requests += shapes // len(batches) * sum(batches)
        if points > limits.POINTS:
            raise ConfigError(f"the plan has {points:,} points or more, over {limit}")
        if requests > limits.REQUESTS:
            lists = f"the plan lists the lengths of {requests:,} requests or more"
            raise ConfigError(f"{lists}, over the limit of {limits.REQUESTS:,}: use fewer batches")
        yield config


def build(configs: Iterable[JobConfig], note: Note) -> tuple[list[Job], list[Case]]:
    """A point that several jobs ask for belongs to the first."""
    jobs: list[Job] = []
    cases: list[Case] = []
    planned, sums = set[str](), Sums()
    for config in configs:
        for swept in expand(config.swept):
            start = len(cases)
            for axes, term in zip_longest(config.shapes, config.terms):
                shapes = (s for one in shapes_of(config, {**axes, **swept}, note) for s in one)
                for whole in (c for shape in shapes for c in _cases(config, len(jobs), shape)):
                    if term:
                        sums.add(term, whole)
                    if (case := whole.without(planned)).points:
                        planned.update(case.points)
                        cases.append(case)
            if sizes := [case.work.message_bytes or 0 for case in cases[start:]]:
                jobs.append(replace(config.job, max_bytes=max(sizes)))
    return jobs, sums.marked(cases)


def shapes_of(config: JobConfig, axes: Axes, note: Note) -> Iterator[list[dict[str, Any]]]:
    """For each combination of the axes, a shape for each of the trace's batches, or else one.

    Equally long lists of vectors, such as query and KV lengths, describe the same batches.
    """
    scenario = config.scenario
    names = [name for name in scenario.params if name in axes]
    paired = [name for name in names if scenario.params[name].kind == "lengths"]
    if paired[1:] and axes[paired[0]][1:] and len({len(axes[name]) for name in paired}) == 1:
        note(f"The lists of {' and '.join(paired)} are read in pairs, a batch for each pair.")
    else:
        paired = []
    for shape in expand({name: axes[name] for name in names} | dict(axes), paired):
        if config.trace and scenario.trace:
            batches = config.trace.batches(shape[scenario.requests], scenario.decodes)
            yield [shape | {scenario.trace: lengths} for lengths in batches]
        else:
            yield [shape]


def _cases(config: JobConfig, job_index: int, asked: dict[str, Any]) -> Iterator[Case]:
    """A case for each layer group. Groups that come out alike share one, and add their counts."""
    alike: dict[str, tuple[Case, list[Layers]]] = {}
    for layers in config.layers:
        case = _case(config, job_index, {**layers.params, **asked})
        alike.setdefault(case.shape_id, (case, []))[1].append(layers)
    for case, sharing in alike.values():
        groups = [one for one in sharing if one.is_group]
        names = [one.name for one in groups if one.name]
        left_out = tuple(config.left_out(names, case.given)) if config.left_out else ()
        if words := tuple(names or filter(None, [sharing[0].name])):
            count = sum(one.count or 0 for one in groups) or None
            case = replace(
                case, layers=words, layer_group="+".join(names) or None, layer_count=count
            )
        yield replace(case, left_out=left_out) if left_out else case


def _case(config: JobConfig, job_index: int, asked: dict[str, Any]) -> Case:
    job, scenario = config.job, config.scenario
    given = {name: asked[name] for name in scenario.params if name in asked}
    params = {name: given.get(name, default) for name, default in config.defaults.items()}
    shape = job.shape(params, asked["dtype"])
    try:
        for name, param in scenario.params.items():
            if param.required and params[name] is None:
                raise ConfigError(f"{name} is missing")
        params.update(plain(scenario.resolve(shape), "resolve") if scenario.resolve else {})
        work = plain_work(scenario.work(shape))
        if taken := work.columns.keys() & RESERVED:
            raise ConfigError(f"the column name '{taken.pop()}' is taken by sweeper itself")
    except Exception as error:
        cause = str(error)
        if not isinstance(error, ConfigError):
            cause = f"{type(error).__name__}: {cause}{place_of(error)}"
        raise ConfigError(f"{job.scenario} {brief(given)}: {cause}") from error

    dtype, mode, l2 = asked["dtype"], asked["mode"], asked["l2"]
    shape_id = identity.shape_id(job, config.defaults, params, dtype, mode, l2)
    points = {identity.point_id(shape_id, backend): i for i, backend in enumerate(job.backends)}
    return Case(job_index, shape_id, given, params, dtype, mode, l2, asked["label"], work, points)
