"""One backend on one shape, on one rank: its own inputs, its closures, and its two checks."""

import inspect
import json
import math
import zlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch

from sweeper import targets
from sweeper.contract import Expected, Run, Scenario, Site
from sweeper.errors import Unavailable, Unsupported
from sweeper.plan.plan import Backend, Case, Job
from sweeper.results.schema import COLUMNS, NOT_SERVED
from sweeper.worker import check, cold, inputs, memory
from sweeper.worker.availability import why_unavailable
from sweeper.worker.failure import PointFailed
from sweeper.worker.ranks import Ranks
from sweeper.worker.timers import Timer, capture, make_timer, rest_for

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


@dataclass
class CaseContext:
    """What the backends of one race share."""

    job: Job
    case: Case
    ranks: Ranks
    first_answer: Sequence[Expected] | None = None  # all start from the same values

    @cached_property
    def scenario(self) -> Scenario[Any]:
        scenario: Scenario[Any] = targets.load(self.job.module)
        return scenario

    @cached_property
    def site(self) -> Site:
        return Site(
            shape=self.case.shape(self.job),
            device=self.ranks.device,
            dtype=DTYPES[self.case.dtype],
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
        work = self.case.work
        touched = work.bytes or work.message_bytes or 0
        return cold.rotation(touched, memory.cache_size(self.ranks), self.job.timing.iterations)

    @cached_property
    def evict(self) -> Callable[[], object] | None:
        size = self.rotation.evict_bytes
        return memory.evictor(size, self.ranks.device) if size else None

    def timer(self, runs: Sequence[Run]) -> Timer:
        graphed = self.case.mode == "graph"
        rest = rest_for(self.case.work, self.ranks)
        return make_timer(runs, graphed, self.evict, self.job.timing, self.ranks, rest)


@dataclass
class Measurement:
    """Its methods are the steps of a point, in order. The ranks meet between any two of them."""

    point: str
    backend: Backend
    context: CaseContext
    row: dict[str, Any] = field(default_factory=dict)  # what is known so far
    spent: float = 0.0  # seconds of its own turns
    samples: list[Sequence[float]] = field(default_factory=list)  # [sample][rank], in us
    runs: list[Run] = field(default_factory=list)  # one for each copy; the checked one is last
    errors: list[check.Errors] = field(default_factory=list)
    exact_error: float | None = None  # of a sparse backend in its exact setting
    peak_bytes: int | None = None
    _cleanups: ExitStack = field(default_factory=ExitStack)

    def load(self) -> None:
        backend, context = self.backend, self.context
        if backend.target is None:
            raise Unsupported(NOT_SERVED.format(scenario=context.job.scenario))
        if reason := why_unavailable(backend, context.ranks.on_gpu):
            raise Unavailable(reason)
        for name, param in context.scenario.params.items():
            value = context.case.params.get(name, param.default)
            if param.opt_in and value != param.default and name not in backend.accepts:
                raise Unsupported(f"its entry does not accept {name}")
        self._function = targets.load(backend.target)

    def prepare(self) -> None:
        scenario, site = self.context.scenario, self.context.site
        self._problem = scenario.allocate(site)
        scenario.fill(self._problem, site)
        strides = {name: t.stride() for name, t in inputs.tensors(self._problem).items()}
        self.row["strides"] = json.dumps(strides)
        self._before = inputs.Snapshot(scenario, self._problem)
        if self.context.ranks.on_gpu:
            torch.cuda.reset_peak_memory_stats()
            self._memory_before = torch.cuda.memory_allocated()
        self.runs = [self._prepared(self._problem, self.backend.options)]
        if (detail := self.runs[0].detail) is not None:
            self.row["backend_detail"] = str(detail)
        for stage in self.runs[0].stages:
            if f"{stage}_us" in COLUMNS:
                raise ValueError(f"rename the stage '{stage}': {stage}_us is the whole call's")
        self._before.restore_overwritten()  # `prepare` may have made a call of its own

    def check_alone(self) -> bool:
        """The first check. Returns whether the call destroyed an input."""
        result = self._call(self.runs[0])
        if self.context.ranks.on_gpu:
            self.peak_bytes = torch.cuda.max_memory_allocated() - self._memory_before
        in_place = self._before.worked_in_place()
        self._judge(result, self.context.site)
        return in_place

    def prepare_copies(self) -> None:
        problems = [
            inputs.duplicate(self._problem) for _ in range(self.context.rotation.copies - 1)
        ]
        self.runs[:0] = [self._prepared(problem, self.backend.options) for problem in problems]
        self._problems = [*problems, self._problem]  # a closure may hold only their addresses
        for problem in self._problems:
            for name in self.context.scenario.overwrites:  # a sum in place would overflow
                getattr(problem, name).zero_()
        for run in self.runs[:-1]:
            run()

    def warm_up(self, in_place: bool) -> None:
        self.timer = self.context.timer(self.runs)
        self._timed_call = self.timer.play if self.timer.graphed else self.runs[-1]
        if self.timer.graphed and in_place and self.timer.calls > len(self.runs):
            # The timed graph would feed each call the last one's result: check a graph of one.
            self._timed_call = capture(self.runs[-1:], calls=1)

    def check_again(self) -> None:
        """What was timed must be right on values that no backend or reference has seen yet."""
        scenario = self.context.scenario
        site = replace(self.context.site, draw=1 + zlib.crc32(self.point.encode()))
        bound = self.backend.kind == "bound" and scenario.fill_bound
        (bound or scenario.fill)(self._problem, site)
        self._before = inputs.Snapshot(scenario, self._problem)
        try:
            self._judge(self._call(self._timed_call), site)
        except PointFailed as verdict:
            verdict.row["reason"] += " (on new values after the timing; its first call was right)"
            raise

    def close(self) -> None:
        """Let the backend clean up, and drop all that holds memory."""
        try:
            self._cleanups.close()
            self.context.ranks.synchronize()
        finally:
            self.runs = []
            for name in ("_problem", "_problems", "_before", "_timed_call", "timer"):
                vars(self).pop(name, None)

    def _prepared(self, problem: Any, options: dict[str, Any]) -> Run:
        def prepare(its_problem: Any) -> Run:
            made = self._function(its_problem, **options)
            if inspect.isgenerator(made):
                generator, made = made, next(made, None)
                self._cleanups.callback(next, generator, None)
            if not callable(made):
                raise TypeError(
                    f"prepare must return or yield the function to time, not {type(made).__name__}"
                )
            return made if isinstance(made, Run) else Run(made)

        drive = self.context.scenario.drive
        return drive(problem, self.context.site, prepare) if drive else prepare(problem)

    def _call(self, call: Callable[[], Any]) -> Any:
        self.context.ranks.synchronize()
        result = call()
        self.context.ranks.synchronize()
        if result is None:
            raise Unsupported("its call returned None")
        return result

    def _judge(self, result: Any, site: Site) -> None:
        context, backend = self.context, self.backend
        self._before.check_effects(must_write=backend.kind != "bound")
        # Only now, so that no freed memory can have held the answer while the backend ran.
        answer = context.first_answer if site.draw == 0 else None
        if answer is None:
            with check.full_precision():
                made = context.scenario.reference(self._before.original(), site)
            answer = [made] if isinstance(made, Expected) else made
            context.first_answer = answer if site.draw == 0 else None
        if backend.exact_options is None:
            self.errors.append(check.judge(result, answer, site.dtype, backend.tolerance))
            return
        # A sparse backend's error on random data means little, so its exact setting is judged.
        sparse = check.judge(result, answer, site.dtype, math.inf)
        self._before.restore_overwritten()
        exact_run = self._prepared(self._problem, backend.options | backend.exact_options)
        exact = check.judge(self._call(exact_run), answer, site.dtype, backend.tolerance)
        self.errors.append(replace(sparse, tolerance=exact.tolerance))
        self.exact_error = max(self.exact_error or 0.0, exact.rel_error)
