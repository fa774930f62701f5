"""What the backends of one case share, on one rank."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from sweeper import targets
from sweeper.contract import Expected, Run, Scenario, Site
from sweeper.dtypes import DTYPES
from sweeper.plan.plan import Case, Job
from sweeper.worker import cold, memory
from sweeper.worker.ranks import Ranks
from sweeper.worker.timers import Timer, make_timer, rest_for


@dataclass
class CaseContext:
    job: Job
    case: Case
    ranks: Ranks
    traces: Path  # the folder for profiles
    first_reference: Sequence[Expected] | None = None  # all first checks use the same values

    @cached_property
    def scenario(self) -> Scenario[Any]:
        scenario: Scenario[Any] = targets.load(self.job.module)
        return scenario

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
        )

    @cached_property
    def rotation(self) -> cold.Rotation:
        if self.case.l2 == "warm":
            return cold.Rotation()
        touched = self.case.work.bytes or self.case.work.message_bytes or 0
        return cold.rotation(touched, memory.cache_size(self.ranks), self.job.timing.iterations)

    @cached_property
    def evict(self) -> Callable[[], object] | None:
        size = self.rotation.evict_bytes
        return memory.evictor(size, self.ranks.device) if size else None

    def timer(self, runs: Sequence[Run]) -> Timer:
        graphed, rest = self.case.mode == "graph", rest_for(self.case.work, self.ranks)
        return make_timer(runs, graphed, self.evict, self.job.timing, self.ranks, rest)
