"""One worker group at a time, on devices of its own: runs cases on it, and replaces it."""

import math
import queue
import re
import socket
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from threading import Event

from sweeper import protocol
from sweeper.launch.diagnose import diagnose
from sweeper.launch.multinode import RemoteTorchrun, listen
from sweeper.launch.recorder import ResultRecorder
from sweeper.launch.retries import Retries
from sweeper.launch.rows import Device
from sweeper.launch.torchrun import Torchrun
from sweeper.plan.plan import Case, Job
from sweeper.protocol import Message, RankFailed
from sweeper.results.point import Failure, PointResult
from sweeper.results.schema import FAILED

_SETTLE = 0.3  # seconds to wait after a fault: a rank that only lost its peer may report first
_ATTEMPTS = 3  # at a group that fails while no point has its turn


class Stopped(Exception):
    """The run is ending, and this supervisor with it."""


class GroupSupervisor:
    def __init__(self, recorder: ResultRecorder, index: int, stopping: Event) -> None:
        self._recorder, self._stopping = recorder, stopping
        self._node, self._links = recorder.execution.node_setup(index), recorder.execution.links
        self._torchruns: list[Torchrun | RemoteTorchrun] = []
        self._key: str | None = None  # of the group that is running
        self._inbox: queue.Queue[Message] = queue.Queue()
        self._rank_failures: list[RankFailed] = []
        self._device, self._retries = Device(), Retries()
        self._attempts: Counter[str] = Counter()  # failed ones running, for each group key
        self._last_failure: dict[str, PointResult] = {}

    def run(self, waiting: Iterator[Case]) -> None:
        with closing(self), suppress(Stopped):
            for case in waiting:
                self._check_going()
                if self._key != self._job(case).group_key:
                    self._retry()
                self._run_until_recorded(case)
                if self._retries.are_due:
                    self._retry()
            self._retry()

    def _retry(self) -> None:
        for case, is_worker_used in self._retries.take():
            self._check_going()
            if is_worker_used:
                self.close()
            self._run_until_recorded(case)

    def _job(self, case: Case) -> Job:
        return self._recorder.plan.jobs[case.job]

    def _run_until_recorded(self, case: Case) -> None:
        job = self._job(case)
        key = job.group_key
        while (case := self._recorder.pending(case.without(self._retries.waiting))).points:
            if self._attempts[key] >= _ATTEMPTS:
                for point in case.points:
                    self._recorder.record(case, point, self._last_failure[key], Device())
            elif (self._key == key or self._start(job, case)) and self._run_case(job, case):
                self._attempts[key] = 0
            else:
                self._recover(job, case)

    def close(self) -> None:
        while self._torchruns:
            self._torchruns.pop(0).stop()
        self._key = None

    def _start(self, job: Job, case: Case) -> bool:
        self.close()
        self._inbox = queue.Queue()  # what the last group still says is of no use
        self._retries.worker_started()
        device, host, emit = self._recorder.plan.device, self._node.host, self._inbox.put
        family = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0][0]
        with listen(host, 0, family) as store:
            group = protocol.StartGroup(device, job, host, store.getsockname()[1])
            self._local = Torchrun(group, self._node, emit, store.fileno())
        remote = [RemoteTorchrun(link, group, emit) for link in self._links]
        self._torchruns = [self._local, *remote]

        for _ in range(job.world_size):
            if not isinstance(message := self._next(case), protocol.Ready):
                return False
            if message.rank == 0:
                self._device.provenance = message.provenance
                self._recorder.check_provenance(message.provenance)
        self._key = job.group_key
        return True

    def _run_case(self, job: Job, case: Case) -> bool:
        for torchrun in self._torchruns:
            torchrun.send(protocol.RunCase(job, case, list(self._device.ceilings)))
        return isinstance(self._next(case), protocol.CaseDone)

    def _next(self, case: Case, deadline: float = math.inf) -> Message | None:
        """Record results until a message comes that the caller must act on."""
        while time.monotonic() < deadline:
            message = None
            with suppress(queue.Empty):
                message = self._inbox.get(timeout=0.1)
            if isinstance(message, protocol.PointDone):  # it is recorded even if the run is ending
                self._record(
                    case, message.point, self._with_log(case, message.point, message.result)
                )
                continue
            self._check_going()
            if isinstance(message, RankFailed):
                self._rank_failures.append(message)
            if isinstance(message, protocol.BackendStarted):
                self._retries.backend_started(self._job(case), case, message.point)
            elif isinstance(message, protocol.Ceiling):
                self._device.ceilings[message.name] = message.value
            elif message and (not isinstance(message, RankFailed) or message.halted):
                return message
        return None

    def _check_going(self) -> None:
        if self._stopping.is_set():
            raise Stopped
        for link in self._links:
            link.check()

    def _recover(self, job: Job, case: Case) -> None:
        """Give the point at fault its row, and end the group. The case's other points are left."""
        settled = time.monotonic() + _SETTLE
        while self._next(case, settled):
            pass
        states = [state for torchrun in self._torchruns for state in torchrun.examine()]
        self._check_going()
        started, key = self._key is not None, job.group_key
        failures, self._rank_failures = self._rank_failures, []
        left = case.without(self._recorder.done).without(self._retries.waiting).points
        failures = [one for one in failures if one.point in left or not one.point]
        point, result = diagnose(states, failures, job.timeout)
        result = self._with_log(case, point, result) if point in left else result
        self.close()
        if point in left:
            self._record(case, point, result)
            self._attempts[key] = 0
            return
        assert result.failure
        problem = "keep failing between points" if started else "do not start"
        detail = result.failure.reason if started or failures else self._local.log_tail()
        self._attempts[key] += 1
        reason = f"the workers {problem}: see {self._node.folder / 'logs'}\n{detail}"
        self._last_failure[key] = PointResult(Failure("error", reason))

    def _with_log(self, case: Case, point: str, result: PointResult) -> PointResult:
        """A failure gets the log of the first rank that it names, and its own last lines there."""
        if result.failure is None or result.failure.status not in FAILED:
            return result
        named = re.match(r"ranks? (\d+)[:,]", result.failure.reason)
        rank = min(int(named[1]) if named else 0, self._job(case).world_size - 1)
        lines = self._torchruns[rank // self._job(case).nproc].last_lines(rank, point)
        return replace(result, log_file=str(self._node.rank_log(rank)), log_tail=lines or None)

    def _record(self, case: Case, point: str, result: PointResult) -> None:
        if not self._retries.postpone(self._job(case), case, point, result):
            self._recorder.record(case, point, self._retries.noted(point, result), self._device)
        self._rank_failures = [one for one in self._rank_failures if one.point != point]
