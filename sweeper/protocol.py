"""What sweeper's processes tell each other: messages, as lines of JSON, and heartbeats."""

import json
import math
import mmap
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, dataclass_transform

from pydantic import TypeAdapter

from sweeper.plan.plan import Case, Job
from sweeper.results.point import PointResult, Provenance


@dataclass_transform(frozen_default=True)
class Message:
    """Each subclass is a frozen dataclass, and can be sent."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)


Emit = Callable[[Message], None]

# From the parent to each rank.


class RunCase(Message):
    job: Job
    case: Case
    ceilings: list[str]  # those that this run has already measured


# From a rank to the parent.


class Hello(Message):
    local_rank: int
    pid: int


class Ready(Message):
    rank: int
    provenance: Provenance


class Ceiling(Message):
    name: str  # "copy", or the dtype of a matmul
    value: float | None


class BackendStarted(Message):
    point: str


class PointDone(Message):
    point: str
    result: PointResult


class RankFailed(Message):
    """Sent at once, as the other ranks may be stuck in a collective and never agree on a row."""

    rank: int
    point: str
    result: PointResult
    halted: bool  # it raised and cannot go on; otherwise it declined, or was wrong


class CaseDone(Message):
    """All its points have been reported."""


class RankLost(Message):
    """From torchrun's watcher: a rank has died, or is past its deadline."""


# Between the leading node and the others, which also relay all of the above.


class Join(Message):
    version: str
    points: str  # a hash of the node's plan; empty if it has none
    host: str


class Refused(Message):
    reason: str


class Accepted(Message):
    node_rank: int
    patience: float  # seconds of silence after which the other side counts as lost
    out: str


class StartGroup(Message):
    """A worker group, the same on each of its nodes."""

    device: str
    job: Job  # any that the group serves: all have its nproc, nnodes, env and share_gpu
    master_addr: str
    master_port: int


class Order(Message):
    action: Literal["keep alive", "examine the ranks", "stop the group"]


@dataclass(frozen=True)
class RankState:
    rank: int
    point: str  # whose turn it was; empty between turns
    phase: str
    died: bool  # and not merely because another did
    exit_code: int | None  # negative for a signal; None if it is not known
    stack: str  # as faulthandler writes it


class RankStates(Message):
    """The answer to an order to examine or to stop."""

    states: list[RankState]


class AskLastLines(Message):
    rank: int
    point: str


class LastLines(Message):
    lines: list[str]


class Finish(Message):
    status: int
    text: str


class Channel:
    """A peer that is gone raises nothing: sending does nothing, and the messages end."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._lines = connection.makefile("rb")
        self._sending = threading.Lock()

    def send(self, message: Message) -> None:
        line = json.dumps({"type": type(message).__name__.lower(), **vars(message)}, default=vars)
        with self._sending, suppress(OSError):
            self.socket.sendall(line.encode() + b"\n")

    def __iter__(self) -> Iterator[Message]:
        with suppress(OSError, ValueError, LookupError, TypeError):  # a stranger may connect
            for fields in map(json.loads, self._lines):
                yield _reader(fields["type"]).validate_python(fields)

    def close(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # wakes a thread that is reading
        self._lines.close()
        self.socket.close()


_LAYOUT = struct.Struct("d16s40s")


class Heartbeat(NamedTuple):
    deadline: float = math.inf  # on the node's TimeoutClock
    point: str = ""
    phase: str = ""


class HeartbeatFile:
    """A rank's heartbeat, from which the parent finds a hang, and which point a crash belongs to.

    The file is mapped into memory, so writing it between two samples makes no system call.
    """

    def __init__(self, path: Path) -> None:
        if not path.exists():
            path.write_bytes(_LAYOUT.pack(math.inf, b"", b""))
        with path.open("r+b") as file:
            self._map = mmap.mmap(file.fileno(), _LAYOUT.size)

    def write(self, heartbeat: Heartbeat) -> None:
        deadline, point, phase = heartbeat
        self._map[:] = _LAYOUT.pack(deadline, point.encode(), phase.encode())

    def read(self) -> Heartbeat:
        deadline, *texts = _LAYOUT.unpack(self._map[:])
        return Heartbeat(deadline, *(text.rstrip(b"\0").decode() for text in texts))


@cache
def _reader(name: str) -> TypeAdapter[Any]:
    return TypeAdapter({kind.__name__.lower(): kind for kind in Message.__subclasses__()}[name])
