"""What the backends of one case share, on one rank."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from sweeper import targets
from sweeper.contract import Expected, InputSet, Scenario, Site
from sweeper.dtypes import DTYPES
from sweeper.plan.plan import Case, Job
from sweeper.worker import cold, memory
from sweeper.worker.failure import blaming_the_scenario
from sweeper.worker.ranks import Ranks


@dataclass
class CaseContext:
    job: Job
    case: Case
    ranks: Ranks
    folder: Path  # the run's
    first_reference: Sequence[Expected] | None = None  # all first checks use the same values

    @cached_property
    def scenario(self) -> Scenario[Any]:
        with blaming_the_scenario(self.job.scenario, "file"):
            scenario: Scenario[Any] = targets.load(self.job.module)
        return scenario

    @cached_property
    def input_sets(self) -> Sequence[InputSet[Any]]:
        declared = self.scenario.input_sets
        with blaming_the_scenario(self.job.scenario, "input_sets"):
            return list(declared(self.site.shape)) if declared else []

    @cached_property
    def opt_ins(self) -> list[str]:
        """What a backend's entry must accept."""
        scenario, values = self.scenario, self.case.params
        names = [
            name
            for name, param in scenario.params.items()
            if param.opt_in and values.get(name, param.default) != param.default
        ]
        with blaming_the_scenario(self.job.scenario, "opt_ins"):
            return [*names, *(scenario.opt_ins(self.site.shape) if scenario.opt_ins else ())]

    @cached_property
    def lossy_tolerance(self) -> float | None:
        declared = self.scenario.lossy_tolerance
        with blaming_the_scenario(self.job.scenario, "lossy_tolerance"):
            return declared(self.site.shape) if declared else None

    @property
    def graphed(self) -> bool:
        return self.case.mode == "graph"

    @property
    def overlaps(self) -> bool:
        return self.case.overlaps(self.job)

    @cached_property
    def site(self) -> Site:
        return Site(
            shape=self.case.shape(self.job),
            device=self.ranks.device,
            dtype=getattr(torch, DTYPES[self.case.dtype].torch_name),
            rank=self.ranks.rank,
            group=self.ranks.group,
            cpu_group=self.ranks.cpu_group,
            max_bytes=self.job.max_bytes,
            seed=self.job.seed,
            mode=self.case.mode,
        )

    @cached_property
    def rotation(self) -> cold.Rotation:
        if self.case.l2 == "warm" or self.job.check_only:
            return cold.Rotation()
        work, cache = self.case.work, memory.cache_size(self.ranks)
        touched = work.bytes or work.message_bytes or 0
        return cold.rotation(touched, cache, self.job.timing.iterations, work.footprint)

    @cached_property
    def evict(self) -> Callable[[], object] | None:
        size = self.rotation.evict_bytes
        return memory.evictor(size, self.ranks.device) if size else None

    def file(self, subfolder: str, point: str, suffix: str) -> Path:
        """This rank's file for a point."""
        rank = f"-rank{self.ranks.rank}" if self.ranks.world_size > 1 else ""
        return self.folder / subfolder / f"{point}{rank}{suffix}"
