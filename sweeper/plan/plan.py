"""The plan: everything that a run will measure, as plain data that workers and `resume` read."""

import json
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from sweeper.contract import Shape, Work
from sweeper.errors import ConfigError

PLAN = "plan.jsonl"
_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Backend:
    """A backend's entry. docs/extending.md explains the fields."""

    name: str
    target: str | None  # the function that serves this scenario, if any does
    spelling: str = ""  # how a command line names it
    summary: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    kind: str = "exact"
    tolerance: float | None = None
    exact_options: dict[str, Any] | None = None
    device: str | None = None
    imports: str | None = None
    package: str | None = None
    install: str | None = None
    accepts: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Timing:
    precision: float
    min_samples: int
    max_time: float
    warmup: int | None = None
    iterations: int | None = None
    samples: int | None = None
    enough_time: float | None = None  # after which `min_samples` do, however imprecise


@dataclass(frozen=True, kw_only=True)
class Job:
    """One Hydra combination, resolved."""

    scenario: str
    module: str
    columns: dict[str, str]  # of the scenario's parameters
    model: str | None
    geometry: dict[str, int]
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

    @property
    def world_size(self) -> int:
        return self.nproc * self.nnodes

    def to_json(self) -> dict[str, Any]:
        backends = [vars(backend) for backend in self.backends]
        return vars(self) | {"backends": backends, "timing": vars(self.timing)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        backends = [Backend(**backend) for backend in data["backends"]]
        return replace(cls(**data), backends=backends, timing=Timing(**data["timing"]))


@dataclass(frozen=True, kw_only=True)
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
    work: Work
    points: dict[str, int]  # point_id -> place in the job's backends

    def shape(self, job: Job) -> Shape:
        return Shape(self.params, dtype=self.dtype, world_size=job.world_size, **job.geometry)

    def without(self, done: Collection[str]) -> Self:
        left = {point: place for point, place in self.points.items() if point not in done}
        return replace(self, points=left)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"work": vars(self.work)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return replace(cls(**data), work=Work(**data["work"]))


@dataclass(frozen=True, kw_only=True)
class Plan:
    run_id: str
    cwd: str  # where relative paths start from
    device: str
    strict: bool
    inline: bool
    parallel: int
    launcher: dict[str, Any]  # Hydra's config for it
    config_dir: str | None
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

    def save(self, folder: Path) -> None:
        """Write a line for the run, one for each job and one for each race, all or nothing."""
        head = vars(self) | {"version": _VERSION, "jobs": len(self.jobs), "races": len(self.cases)}
        del head["cases"]
        partial = folder / f".{PLAN}.partial"
        with partial.open("w") as file:
            print(json.dumps(head), file=file)
            file.writelines(f"{json.dumps(job.to_json())}\n" for job in self.jobs)
            file.writelines(f"{json.dumps(case.to_json())}\n" for case in self.cases)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(folder / PLAN)

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / PLAN
        try:
            with path.open() as file:
                head = json.loads(next(file))
                if head.pop("version") > _VERSION:
                    raise ConfigError(f"{path} was written by a newer sweeper: upgrade sweeper")
                jobs = [Job.from_json(json.loads(next(file))) for _ in range(head["jobs"])]
                cases = [Case.from_json(json.loads(next(file))) for _ in range(head.pop("races"))]
                return cls(**head | {"jobs": jobs, "cases": cases})
        except OSError as error:
            raise ConfigError(
                f"{folder} is not a run's folder: {path}: {error.strerror}"
            ) from error
        except ConfigError:
            raise
        except (StopIteration, ValueError, LookupError, TypeError, AttributeError) as error:
            raise ConfigError(f"{path} is cut short or damaged") from error
