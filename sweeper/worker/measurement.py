"""One point on one rank: its state, and its steps before and after the timing."""

import json
from collections.abc import Sequence
from contextlib import ExitStack

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity as Activity
from torch.profiler import profile

from sweeper.contract import Run
from sweeper.results.point import PointResult
from sweeper.results.schema import COLUMNS
from sweeper.worker import inputs
from sweeper.worker.backend import LoadedBackend
from sweeper.worker.case_context import CaseContext
from sweeper.worker.checker import Checker
from sweeper.worker.timers import capture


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
        self._cleanups = ExitStack()

    def load(self) -> None:
        self._backend = LoadedBackend(self.entry, self.context, self._cleanups)

    def prepare(self) -> None:
        self.checker = Checker(self._backend, self.context)
        tensors = inputs.tensors(self.checker.problem)
        self.result.strides = json.dumps({name: one.stride() for name, one in tensors.items()})
        if self.context.ranks.on_gpu:
            torch.cuda.reset_peak_memory_stats()
            self._memory_before = torch.cuda.memory_allocated()
        self.runs = [run := self._backend.prepare(self.checker.problem)]
        self.result.backend_detail = None if run.detail is None else str(run.detail)
        for stage in run.stages:
            if f"{stage}_us" in COLUMNS:
                raise ValueError(f"rename the stage '{stage}': {stage}_us is the whole call's")
        self.checker.before.restore_overwritten()  # `prepare` may have made a call of its own

    def check_first_call(self) -> bool:
        """Returns whether the call destroyed an input."""
        output = self.checker.call(self.runs[0])
        if self.context.ranks.on_gpu:
            self.peak_bytes = torch.cuda.max_memory_allocated() - self._memory_before
        in_place = self.checker.before.worked_in_place()
        self.checker.judge(output)
        return in_place

    def prepare_copies(self) -> None:
        checked = self.checker.problem
        self._copies = [inputs.duplicate(checked) for _ in range(self.context.rotation.copies - 1)]
        self.runs[:0] = map(self._backend.prepare, self._copies)  # which may keep only addresses
        for problem in (*self._copies, checked):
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
        self.checker.check_on_new_values(self._timed_call, self.point)

    def profile(self) -> None:
        """Save a Chrome trace of one call, and note what ran on the GPU, or a CPU's operators."""
        ranks, folder = self.context.ranks, self.context.traces
        ranks.synchronize()
        with profile(activities=[Activity.CPU, *[Activity.CUDA] * ranks.on_gpu]) as profiler:
            self.checker.call(self.runs[-1])
        folder.mkdir(parents=True, exist_ok=True)
        suffix = f"-rank{ranks.rank}" if ranks.world_size > 1 else ""
        profiler.export_chrome_trace(str(folder / f"{self.point}{suffix}.json"))
        wanted = DeviceType.CUDA if ranks.on_gpu else DeviceType.CPU
        names = (event.name for event in profiler.events() or [] if event.device_type == wanted)
        self.result.kernels = list(dict.fromkeys(names))

    def close(self) -> None:
        """Let the backend clean up, and drop all that holds memory."""
        try:
            self._cleanups.close()
            self.context.ranks.synchronize()
        finally:
            self.runs = []
            for name in ("checker", "_copies", "_timed_call", "timer"):
                vars(self).pop(name, None)
