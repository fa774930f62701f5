"""One worker group at a time, on devices of its own: runs races on it, and replaces it."""

import queue
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from sweeper.channel import Message
from sweeper.launch import nodes
from sweeper.launch.blame import blame
from sweeper.launch.group import GroupSpec, Seat
from sweeper.launch.ledger import Ledger
from sweeper.launch.torchrun import Torchrun
from sweeper.plan.plan import Job, Race
from sweeper.results.schema import Row

_START_UP = 300  # seconds for workers to report, on the slowest shared file system
_SETTLE = 0.3  # seconds for the cause of a fault to arrive, if its echo came first
_ATTEMPTS = 3  # at what keeps failing through no point's fault


class Stopped(Exception):
    """The run is ending, and this lane with it."""


def group_key(job: Job) -> str:
    """Equal for the jobs that one worker group can serve."""
    return repr((job.nproc, job.env, job.share_gpu))


class Lane:
    def __init__(
        self,
        ledger: Ledger,
        seat: Seat,
        stopping: threading.Event,
        meanwhile: Callable[[], object],
        links: Sequence[nodes.Link] = (),
        host: str = "127.0.0.1",
    ) -> None:
        self._ledger, self._seat, self._stopping = ledger, seat, stopping
        self._meanwhile, self._links, self._host = meanwhile, links, host
        self._nodes: list[Torchrun | nodes.RemoteTorchrun] = []
        self._key: str | None = None
        self._events: queue.Queue[Message] = queue.Queue()
        self._announced: list[Message] = []
        self._origin: Row = {}
        self._ceilings: dict[str, float | None] = {}
        self._misses: Counter[str] = Counter()  # faults in a row that no point was charged with
        self._last_miss: Row = {}

    def run(self, race: Race) -> None:
        """Returns when each of the race's points has a row."""
        job = self._ledger.plan.jobs[race.job]
        key = group_key(job)
        while (race := self._ledger.pending(race)).points:
            if self._misses[key] >= _ATTEMPTS:
                for point in race.points:
                    self._ledger.record(race, point, self._last_miss, {})
            elif (self._key == key or self._start(job, race)) and self._play(job, race):
                self._misses[key] = 0
            else:
                self._recover(job, race)

    def stop(self) -> None:
        while self._nodes:
            self._nodes.pop(0).stop()
        self._key = None

    def _start(self, job: Job, race: Race) -> bool:
        self.stop()
        self._events = queue.Queue()  # what the last group still says is of no use
        emit = self._events.put
        family = socket.getaddrinfo(self._host, 0, type=socket.SOCK_STREAM)[0][0]
        with nodes.listen(self._host, 0, family) as store:
            spec = GroupSpec(
                device=self._ledger.plan.device,
                nproc=job.nproc,
                nnodes=job.nnodes,
                env=job.env,
                share_gpu=job.share_gpu,
                master_addr=self._host,
                master_port=store.getsockname()[1],
            )
            self._nodes.append(Torchrun(spec, self._seat, emit, store))
        self._nodes += [nodes.RemoteTorchrun(link, spec, emit) for link in self._links]
        self._meanwhile()

        deadline = time.monotonic() + _START_UP
        for _ in range(job.world_size):
            if (message := self._next(race, deadline)) is None or message["type"] != "ready":
                return False
            if message["rank"] == 0:
                self._origin = message["origin"]
        self._ledger.check_origin(self._origin)
        self._key = group_key(job)
        return True

    def _play(self, job: Job, race: Race) -> bool:
        task = {"job": job.to_json(), "race": race.to_json(), "ceilings": self._ceilings}
        for node in self._nodes:
            node.send(task)
        message = self._next(race)
        return message is not None and message["type"] == "done"

    def _next(self, race: Race, deadline: float = float("inf")) -> Message | None:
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
                self._record(race, message["point"], message["row"])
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

    def _recover(self, job: Job, race: Race) -> None:
        """Give the fault's point its row, and end the group. The race's other points are left."""
        settled = time.monotonic() + _SETTLE
        while self._next(race, settled):
            pass
        states = [state for node in self._nodes for state in node.examine()]
        self._check_going()
        started, local = self._key is not None, self._nodes[0]
        self.stop()

        announced = [m for m in self._announced if m["point"] not in self._ledger.done]
        self._announced = []
        point, row = blame(states, announced, job.timeout)
        if point in race.without(self._ledger.done).points:
            self._record(race, point, row)
            self._misses[group_key(job)] = 0
            return
        self._misses[group_key(job)] += 1
        assert isinstance(local, Torchrun)
        problem = "keep failing between points" if started else "do not start"
        detail = row["reason"] if started or announced else local.last_words()
        reason = f"the workers {problem}: see {self._seat.folder / 'logs'}\n{detail}"
        self._last_miss = {"status": "error", "reason": reason}

    def _record(self, race: Race, point: str, found: Row) -> None:
        self._ledger.record(race, point, self._origin | found, self._ceilings)
        self._announced = [m for m in self._announced if m["point"] not in self._ledger.done]
