"""One worker group at a time, on devices of its own: runs races on it, and replaces it."""

import queue
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from sweeper.channel import Message
from sweeper.launch import multinode
from sweeper.launch.diagnose import diagnose
from sweeper.launch.group import GroupSpec, NodeSetup
from sweeper.launch.recorder import ResultRecorder
from sweeper.launch.torchrun import Torchrun
from sweeper.plan.plan import Case, Job
from sweeper.results.schema import Row

_START_UP = 300  # seconds for workers to report, on the slowest shared file system
_SETTLE = 0.3  # seconds for the cause of a fault to arrive, if its echo came first
_ATTEMPTS = 3  # at what keeps failing through no point's fault


class Stopped(Exception):
    """The run is ending, and this lane with it."""


def group_key(job: Job) -> str:
    """Equal for the jobs that one worker group can serve."""
    return repr((job.nproc, job.env, job.share_gpu))


class GroupSupervisor:
    def __init__(
        self,
        recorder: ResultRecorder,
        node: NodeSetup,
        stopping: threading.Event,
        meanwhile: Callable[[], object],
        links: Sequence[multinode.Link] = (),
        host: str = "127.0.0.1",
    ) -> None:
        self._recorder, self._node, self._stopping = recorder, node, stopping
        self._meanwhile, self._links, self._host = meanwhile, links, host
        self._nodes: list[Torchrun | multinode.RemoteTorchrun] = []
        self._key: str | None = None
        self._events: queue.Queue[Message] = queue.Queue()
        self._announced: list[Message] = []
        self._provenance: Row = {}
        self._ceilings: dict[str, float | None] = {}
        self._misses: Counter[str] = Counter()  # faults in a row that no point was charged with
        self._last_miss: Row = {}

    def run(self, case: Case) -> None:
        """Returns when each of the race's points has a row."""
        job = self._recorder.plan.jobs[case.job]
        key = group_key(job)
        while (case := self._recorder.pending(case)).points:
            if self._misses[key] >= _ATTEMPTS:
                for point in case.points:
                    self._recorder.record(case, point, self._last_miss, {})
            elif (self._key == key or self._start(job, case)) and self._run_case(job, case):
                self._misses[key] = 0
            else:
                self._recover(job, case)

    def stop(self) -> None:
        while self._nodes:
            self._nodes.pop(0).stop()
        self._key = None

    def _start(self, job: Job, case: Case) -> bool:
        self.stop()
        self._events = queue.Queue()  # what the last group still says is of no use
        emit = self._events.put
        family = socket.getaddrinfo(self._host, 0, type=socket.SOCK_STREAM)[0][0]
        with multinode.listen(self._host, 0, family) as store:
            spec = GroupSpec(
                device=self._recorder.plan.device,
                nproc=job.nproc,
                nnodes=job.nnodes,
                env=job.env,
                share_gpu=job.share_gpu,
                master_addr=self._host,
                master_port=store.getsockname()[1],
            )
            self._nodes.append(Torchrun(spec, self._node, emit, store))
        self._nodes += [multinode.RemoteTorchrun(link, spec, emit) for link in self._links]
        self._meanwhile()

        deadline = time.monotonic() + _START_UP
        for _ in range(job.world_size):
            if (message := self._next(case, deadline)) is None or message["type"] != "ready":
                return False
            if message["rank"] == 0:
                self._provenance = message["origin"]
        self._recorder.check_provenance(self._provenance)
        self._key = group_key(job)
        return True

    def _run_case(self, job: Job, case: Case) -> bool:
        task = {"job": job.to_json(), "race": case.to_json(), "ceilings": self._ceilings}
        for node in self._nodes:
            node.send(task)
        message = self._next(case)
        return message is not None and message["type"] == "done"

    def _next(self, case: Case, deadline: float = float("inf")) -> Message | None:
        """Book rows and notices until a message comes that the caller must act on."""
        while time.monotonic() < deadline:
            message: Message | None = None
            with suppress(queue.Empty):
                message = self._events.get(timeout=0.1)
            if message is None or message["type"] != "row":  # a finished row is never dropped
                self._check_going()
            if message is None:
                continue
            if message["type"] in ("verdict", "raised"):
                self._announced.append(message)
            if message["type"] == "row":
                self._record(case, message["point"], message["row"])
            elif message["type"] == "ceiling":
                self._ceilings[message["name"]] = message["value"]
            elif message["type"] != "verdict":
                return message
        return None

    def _check_going(self) -> None:
        if self._stopping.is_set():
            raise Stopped
        for link in self._links:
            link.check()

    def _recover(self, job: Job, case: Case) -> None:
        """Give the fault's point its row, and end the group. The race's other points are left."""
        settled = time.monotonic() + _SETTLE
        while self._next(case, settled):
            pass
        states = [state for node in self._nodes for state in node.examine()]
        self._check_going()
        started, local = self._key is not None, self._nodes[0]
        self.stop()

        announced = [m for m in self._announced if m["point"] not in self._recorder.done]
        self._announced = []
        point, row = diagnose(states, announced, job.timeout)
        if point in case.without(self._recorder.done).points:
            self._record(case, point, row)
            self._misses[group_key(job)] = 0
            return
        self._misses[group_key(job)] += 1
        assert isinstance(local, Torchrun)
        problem = "keep failing between points" if started else "do not start"
        detail = row["reason"] if started or announced else local.log_tail()
        reason = f"the workers {problem}: see {self._node.folder / 'logs'}\n{detail}"
        self._last_miss = {"status": "error", "reason": reason}

    def _record(self, case: Case, point: str, found: Row) -> None:
        self._recorder.record(case, point, self._provenance | found, self._ceilings)
        self._announced = [m for m in self._announced if m["point"] not in self._recorder.done]
