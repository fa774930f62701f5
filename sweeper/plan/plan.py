"""The plan: everything that a run will measure, as plain data that workers and `resume` read."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

from pydantic import PlainValidator

from sweeper.contract import GEOMETRY, Shape, Work

BackendKey = tuple[str, str | None]


@dataclass(frozen=True, kw_only=True)
class Backend:
    """A backend's entry. docs/adding-a-backend.md explains the fields."""

    name: str
    target: str | None  # the function that serves this scenario, if any does
    spelling: str = ""  # how a command line names it
    summary: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, list[Any]] = field(default_factory=dict)  # in a variant, one value of each
    kind: str = "exact"
    tolerance: float | None = None
    exact_options: dict[str, Any] | None = None
    device: str | None = None
    imports: str | None = None
    package: str | None = None
    install: str | None = None
    accepts: list[str] = field(default_factory=list)

    @property
    def family(self) -> str:
        """The name that the variants of one grid share: `mine`, for `mine[block_n=16]`."""
        return self.name.partition(f"[{min(self.grid)}=")[0] if self.grid else self.name


@dataclass(frozen=True, kw_only=True)
class Timing:
    precision: float
    min_samples: int
    max_time: float
    warmup: int | None = None
    iterations: int | None = None
    samples: int | None = None
    enough_time: float | None = None  # after which `min_samples` do, however imprecise
    overlap: bool = True  # a plan that lacks it is from a release that timed calls back to back
    in_model: bool = False


@dataclass(frozen=True, kw_only=True)
class Job:
    """One Hydra job: the settings that its cases share."""

    scenario: str
    module: str
    columns: dict[str, str]  # the column of each of the scenario's parameters
    model: str | None
    geometry: dict[str, Any]  # the fields that the scenario uses; v_head_dim only if it differs
    tp: int | None
    backends: list[Backend]
    baseline: str | None
    nproc: int
    nnodes: int
    share_gpu: bool
    env: dict[str, str]
    timing: Timing
    timeout: float
    seed: int
    profile: bool
    rerun: list[str]  # the overrides that all its rows' commands share
    max_bytes: int = 0
    check_only: bool = False
    trace: str | None = None  # as it was typed
    trace_hash: str | None = None
    is_optional: bool = False  # where its ranks cannot be had, it is `unavailable` and not refused

    @property
    def world_size(self) -> int:
        return self.nproc * self.nnodes

    @property
    def group_key(self) -> str:
        """Equal for the jobs that one worker group can serve."""
        return repr((self.nproc, self.env, self.share_gpu))

    def shape(self, params: dict[str, Any], dtype: str) -> Shape:
        fields = dict(self.geometry)
        own = {key: fields.pop(key) for key in GEOMETRY if key in fields}
        return Shape(params, dtype=dtype, world_size=self.world_size, fields=fields, **own)


@dataclass(frozen=True)
class Case:
    """One shape, mode and L2 state, with a point for each backend. They are timed together."""

    job: int
    shape_id: str
    given: dict[str, Any]  # the parameters as asked for
    params: dict[str, Any]  # all of them, resolved
    dtype: str
    mode: str
    l2: str
    label: str | None
    work: Annotated[Work, PlainValidator(lambda fields: Work(**fields))]  # as the scenario gave it
    points: dict[str, int]  # point_id -> place in the job's backends
    layers: tuple[str, ...] = ()  # the value of the key `layers` that gives this case alone
    layer_group: str | None = None
    layer_count: int | None = None
    left_out: tuple[str, ...] = ()  # of its model
    phase: str | None = None  # these three are a step's columns
    calls: int | None = None
    terms: str | None = None

    @property
    def is_collective(self) -> bool:
        return self.work.message_bytes is not None

    def shape(self, job: Job) -> Shape:
        return job.shape(self.params, self.dtype)

    def backend_key(self, job: Job, point: str) -> BackendKey:
        """Equal for the points of one backend, in whichever case or job."""
        backend = job.backends[self.points[point]]
        return backend.name, backend.target

    def overlaps(self, job: Job) -> bool:
        """Whether its calls are timed back to back. Collectives always are, as in nccl-tests."""
        return job.timing.overlap or self.is_collective

    def without(self, done: Collection[str]) -> Self:
        left = {point: place for point, place in self.points.items() if point not in done}
        return replace(self, points=left) if len(left) < len(self.points) else self


@dataclass(frozen=True)
class Plan:
    run_id: str
    cwd: str  # where relative paths start from
    device: str
    strict: bool
    inline: bool
    parallel: int
    launcher: dict[str, Any]  # Hydra's config for it
    jobs: list[Job]
    cases: list[Case]

    @property
    def points(self) -> Iterator[str]:
        return (point for case in self.cases for point in case.points)

    @property
    def point_count(self) -> int:
        return sum(len(case.points) for case in self.cases)

    @property
    def is_queued(self) -> bool:
        """Whether another launcher than sweeper's own runs the jobs, one at a time."""
        return not self.launcher["_target_"].endswith("TorchrunLauncher")
