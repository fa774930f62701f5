"""One point on one rank: its state, and its steps before and after the timing."""

import json
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity as Activity
from torch.profiler import profile

from sweeper.contract import InputSet, Run
from sweeper.results.point import PointResult
from sweeper.results.schema import RESERVED
from sweeper.worker import inputs
from sweeper.worker.backend import Backends, LoadedBackend, as_checked
from sweeper.worker.case_context import CaseContext
from sweeper.worker.checker import Checker
from sweeper.worker.failure import PointFailed
from sweeper.worker.graphs import capture
from sweeper.worker.timers import Timer
from sweeper.worker.warm_up import in_turn, make_timer

_AFTER_A_RIGHT_CALL = (
    "ordinary, on new values. Its first call was right, which suggests a stored answer, work"
    " hidden in prepare, or a race"
)
_NOT_CAPTURED = (
    ". Or its kernel launches on the default stream, and so is not in the graph: try mode=eager"
)


class Measurement:
    """The methods stand in the order of their calls. The ranks meet between any two of them."""

    def __init__(self, point: str, context: CaseContext) -> None:
        self.point, self.context = point, context
        self.entry = context.job.backends[context.case.points[point]]
        self.result = PointResult()
        self.spent = 0.0  # seconds of its own turns, which `timeout` limits
        self.samples: list[Sequence[float]] = []  # [sample][rank], in us
        self.runs: list[Run] = []  # one for each copy of the inputs; the checked one is last
        self.peak_bytes = 0

    def load(self, backends: Backends) -> None:
        self._backend = LoadedBackend(self.entry, self.context, backends)
        self.isolation = self._backend.isolation

    def prepare(self) -> None:
        self.checker = Checker(self._backend, self.context, self.point)
        tensors = inputs.tensors(self.checker.problem)
        self.result.strides = json.dumps({name: one.stride() for name, one in tensors.items()})
        if self.context.ranks.on_gpu:
            torch.cuda.reset_peak_memory_stats()
            self._memory_before = torch.cuda.memory_allocated()
        self.runs = [run := self._backend.prepare(self.checker.problem)]
        self.single: Callable[[], Any] = run  # one call, in the point's mode once it is warm
        self.checked: Callable[[], Any] = as_checked(run)  # the same, as the checks make it
        self.result.backend_detail = None if run.detail is None else str(run.detail)
        if run.lossy:
            self.checker.allow_for_loss()
            self.result.warnings.append(f"lossy: {run.lossy}")
        for stage in run.stages:
            if f"{stage}_us" in RESERVED or (stage == "plan" and run.plan):
                raise ValueError(f"rename the stage '{stage}': {stage}_us is the whole call's")
        if run.background is not None and run.background not in run.stages:
            raise ValueError(f"background='{run.background}' is none of the stages")
        self.checker.before.restore_overwritten()  # `prepare` may have made a call of its own

    def check_first_call(self) -> bool:
        """Returns whether the call destroyed an input."""
        output = self.checker.call(self.checked)
        if self.context.ranks.on_gpu:
            self.peak_bytes = torch.cuda.max_memory_allocated() - self._memory_before
        in_place = self.checker.before.worked_in_place()
        self.checker.judge(output, "ordinary, in its first call")
        return in_place

    def prepare_copies(self) -> None:
        checked, overwrites = self.checker.problem, self.context.scenario.overwrites
        self._copies = [inputs.duplicate(checked) for _ in range(self.context.rotation.copies - 1)]
        self.runs[:0] = self._backend.prepare_each(self._copies)  # which may keep only addresses
        for problem in (*self._copies, checked):
            inputs.zero(problem, overwrites)  # a sum in place would overflow
        self._checksums = inputs.checksums(checked, but=overwrites)
        if self._copies:
            self.isolation.resume(in_turn(self.runs[:-1]))

    def warm_up(self, in_place: bool) -> None:
        run = self.runs[-1]
        if self.context.graphed:
            self.checked = self.single = self.isolation.run(partial(capture, [run], calls=1))
            if run.checked:
                self.checked = self.isolation.run(partial(capture, [as_checked(run)], calls=1))
        self.timed = self.checked
        if not self.context.job.check_only:
            self.timer = self.timer_of(self.runs)
            # A graph that calls it twice in place would feed on its own result.
            feeds_itself = in_place and self.timer.calls > len(self.runs)
            if self.timer.graphed and not feeds_itself and not run.checked:
                self.timed = self.timer.play

    def timer_of(self, runs: Sequence[Run]) -> Timer:
        return make_timer(runs, self.context, self.isolation.resume)

    def check_inputs_whole(self) -> None:
        for problem in (*self._copies, self.checker.problem):
            if names := ", ".join(inputs.changed(problem, self._checksums)):
                raise PointFailed(
                    "wrong", f"a timed call changed values of {names} that it must leave"
                )

    def check_on_new_values(self) -> None:
        self.checker.fill(self.checker.ordinary_fill, self.checker.new_draw())
        remark = _AFTER_A_RIGHT_CALL + _NOT_CAPTURED * self.context.graphed
        self.checker.judge(self._call(self.checked), remark)

    def check_timed_graph(self) -> None:
        if self.timed is not self.checked:
            self.checker.before.restore()
            remark = "ordinary. It is right alone, and wrong in a graph of many calls: a race?"
            self.checker.judge(self._call(self.timed), remark)

    def fill_input_set(self, input_set: InputSet[Any]) -> None:
        self.checker.fill(input_set.fill, self.checker.new_draw())
        self._on_input_set = self.checked
        if self.entry.kind == "bound":  # it may have taken some of the inputs in `prepare`
            self._on_input_set = as_checked(self._backend.prepare(self.checker.problem))
            self.checker.before.restore_overwritten()

    def check_input_set(self, input_set: InputSet[Any]) -> None:
        suggestion = f", which suggests {input_set.suggests}" if input_set.suggests else ""
        output = self._call(self._on_input_set)
        self.checker.judge(output, input_set.name + suggestion, input_set)

    def pattern_on(self, input_set: InputSet[Any]) -> str | None:
        return self.checker.pattern(self.checker.call(self._on_input_set), input_set)

    def _call(self, call: Callable[[], Any]) -> Any:
        """A replay runs none of the backend's Python, so it needs no isolation."""
        is_replay = self.context.graphed and not isinstance(call, Run)
        return self.checker.call(call, operator.call if is_replay else None)

    def refill(self) -> None:
        """Ordinary values again, in place of an input set's, or of what a call has overwritten."""
        self.checker.fill(self.context.scenario.fill, self.checker.new_draw())

    def profile(self) -> None:
        """Save a Chrome trace of one call, and note what ran on the GPU, or a CPU's operators."""
        ranks, path = self.context.ranks, self.context.file("traces", self.point, ".json")
        ranks.synchronize()
        with profile(activities=[Activity.CPU, *[Activity.CUDA] * ranks.on_gpu]) as profiler:
            self.checker.call(self.runs[-1])
        path.parent.mkdir(parents=True, exist_ok=True)
        profiler.export_chrome_trace(str(path))
        wanted = DeviceType.CUDA if ranks.on_gpu else DeviceType.CPU
        names = (event.name for event in profiler.events() or [] if event.device_type == wanted)
        self.result.kernels = list(dict.fromkeys(names))

    def close(self) -> None:
        """Let the backend clean up, and drop all that holds memory."""
        try:
            if backend := vars(self).pop("_backend", None):
                backend.close()
            self.context.ranks.synchronize()
        finally:
            self.runs = []
            calls = ("single", "checked", "timed", "_on_input_set")
            for name in ("checker", "_copies", "timer", *calls):
                vars(self).pop(name, None)
