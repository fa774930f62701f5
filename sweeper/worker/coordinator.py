"""Gives each point its turns, makes the ranks agree on its fate, and reports its row."""

import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

import torch

from sweeper.channel import Message
from sweeper.errors import Unavailable, Unsupported
from sweeper.worker import provenance
from sweeper.worker.availability import import_failure
from sweeper.worker.failure import PointFailed, describe_error, name_ranks
from sweeper.worker.heartbeat import Heartbeat
from sweeper.worker.measurement import Measurement
from sweeper.worker.ranks import Ranks

T = TypeVar("T")

CAPTURING = "warming up or capturing its graph"
_GRACE = 8.0  # seconds for the other ranks to notice a verdict, before they count as stuck


@dataclass
class RankCoordinator:
    ranks: Ranks
    send: Callable[[Message], None]
    heartbeat: Callable[[Heartbeat], None]
    halt: Callable[[], NoReturn]  # this process cannot go on
    nvtx: bool = False
    _current: Heartbeat = field(default_factory=Heartbeat)

    @contextmanager
    def turn(self, measurement: Measurement, phase: str) -> Iterator[None]:
        """Whatever goes wrong in here is charged to `entrant`, whose row then has a status."""
        start = time.monotonic()
        measurement.row.setdefault("started_at", time.time_ns() // 1000)
        self._write(
            Heartbeat(
                start + measurement.context.job.timeout - measurement.spent,
                measurement.point,
                phase,
            )
        )
        if self.nvtx:
            torch.cuda.nvtx.range_push(f"{measurement.backend.name} {measurement.point}")  # type: ignore[no-untyped-call]
        try:
            try:
                yield
            except PointFailed as verdict:
                measurement.row |= verdict.row
                self._announce(measurement, verdict.row)
                measurement.close()
                self.ranks.gather(None)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self._fault(measurement, error, phase)
        finally:
            if self.nvtx:
                torch.cuda.nvtx.range_pop()  # type: ignore[no-untyped-call]
            measurement.spent += time.monotonic() - start

    def together(self, measurement: Measurement, step: Callable[[], T]) -> list[T]:
        """Every rank's result of `step`. If any declines or is wrong, all raise that Verdict."""
        result: Any = None
        failure: dict[str, Any] | None = None
        try:
            result = step()
        except PointFailed as verdict:
            failure = verdict.row
        except (Unsupported, Unavailable) as error:
            status = "unsupported" if isinstance(error, Unsupported) else "unavailable"
            failure = {"status": status, "reason": str(error) or "no reason given"}
        except ImportError as error:
            failure = {
                "status": "unavailable",
                "reason": import_failure(measurement.backend, error),
            }
        world_size = self.ranks.world_size
        if failure:
            who = name_ranks([self.ranks.rank], world_size)
            self._announce(measurement, failure | {"reason": who + failure["reason"]})

        results, verdicts = zip(*self.ranks.gather((result, failure)), strict=True)
        if not any(verdicts):
            return list(results)
        row = max(filter(None, verdicts), key=lambda one: one["status"] == "wrong")
        alike = [
            rank for rank, one in enumerate(verdicts) if one and one["status"] == row["status"]
        ]
        unanimous = len(alike) == world_size and row["status"] != "wrong"
        who = "" if unanimous else name_ranks(alike, world_size)
        raise PointFailed(**row | {"reason": who + row["reason"]})

    def report(self, measurement: Measurement) -> None:
        self._write(Heartbeat(time.monotonic() + measurement.context.job.timeout))
        if self.ranks.rank == 0:
            row = measurement.row | {
                "backend_version": provenance.backend_version(measurement.backend)
            }
            self.send({"type": "row", "point": measurement.point, "row": row})

    def _write(self, heartbeat: Heartbeat) -> None:
        self._current = heartbeat
        self.heartbeat(heartbeat)

    def _announce(self, measurement: Measurement, row: dict[str, Any]) -> None:
        """Tell the launcher at once: the other ranks may be waiting in a collective for good."""
        if self.ranks.world_size > 1 and row["status"] != "oom":  # which may be tried again
            self.send({"type": "verdict", "point": measurement.point, "row": measurement.row | row})
            deadline = min(self._current.deadline, time.monotonic() + _GRACE)
            self._write(self._current._replace(deadline=deadline))

    def _fault(self, measurement: Measurement, error: BaseException, phase: str) -> None:
        with suppress(OSError):
            print(f"{measurement.backend.name}, point {measurement.point}:", file=sys.stderr)
            traceback.print_exception(error)
        if "status" not in measurement.row:  # a wrong answer says more than a failed clean-up
            measurement.row |= describe_error(error, phase)
        traceback.clear_frames(error.__traceback__)
        if self.ranks.world_size == 1 and self._is_sound():
            with suppress(Exception):
                measurement.close()
            return
        # Other ranks may be inside a collective, or the CUDA context is lost.
        self.send({"type": "raised", "point": measurement.point, "row": measurement.row})
        self.halt()

    def _is_sound(self) -> bool:
        if not self.ranks.on_gpu:
            return True
        if self._current.phase == CAPTURING:  # a broken capture leaves the allocator in between
            return False
        try:
            self.ranks.synchronize()
            return bool(torch.ones(1, device=self.ranks.device).item())
        except RuntimeError:
            return False
