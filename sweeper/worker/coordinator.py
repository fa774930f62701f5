"""Gives each point its turns, makes the ranks agree on its failure, and reports its result."""

import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeVar

import torch

from sweeper.errors import Unavailable, Unsupported
from sweeper.markers import marker
from sweeper.protocol import BackendStarted, Emit, Heartbeat, PointDone, RankFailed
from sweeper.results.point import Failure
from sweeper.worker.backend import Backends, import_failure
from sweeper.worker.failure import (
    CAPTURING,
    PointFailed,
    WorkerUnusable,
    describe_error,
    message_of,
    name_ranks,
)
from sweeper.worker.measurement import Measurement
from sweeper.worker.ranks import Ranks

T = TypeVar("T")

_GRACE = 8.0  # seconds for the other ranks to notice a failure, before they count as stuck


@dataclass
class RankCoordinator:
    ranks: Ranks
    send: Emit
    beat: Callable[[Heartbeat], None]
    halt: Callable[[], NoReturn]  # this process cannot go on
    nvtx: bool = False
    now: Callable[[], float] = time.monotonic  # the clock of the heartbeats' deadlines
    mark: Callable[[bytes], object] = lambda marker: None  # writes into this rank's output
    backends: Backends = field(default_factory=Backends)

    def announce(self, measurement: Measurement) -> None:
        if self.ranks.rank == 0:
            self.send(BackendStarted(measurement.point))

    @contextmanager
    def turn(self, measurement: Measurement, phase: str) -> Iterator[None]:
        """Whatever goes wrong in here becomes the failure of `measurement`."""
        start, point, result = self.now(), measurement.point, measurement.result
        result.started_at = result.started_at or time.time_ns() // 1000
        deadline = start + measurement.context.job.timeout - measurement.spent
        self._turn = Heartbeat(deadline, point, phase)
        self.beat(self._turn)
        self.mark(marker(point, measurement.entry.name))
        label = f"{measurement.entry.name} {point}"
        try:
            try:
                with torch.cuda.nvtx.range("{}", label) if self.nvtx else nullcontext():
                    yield
            except PointFailed as failed:
                result.failure = failed.failure
                self._tell_parent(measurement, failed.failure)
                measurement.close()
                self.ranks.check_in_step()
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self._handle_exception(measurement, error, phase)
        finally:
            measurement.spent += self.now() - start

    def together(self, measurement: Measurement, step: Callable[[], T]) -> list[T]:
        """Every rank's result of `step`. If any declines or is wrong, all raise PointFailed."""
        result: Any = None
        failure, world_size = None, self.ranks.world_size
        try:
            result = step()
        except PointFailed as failed:
            failure = failed.failure
        except Unsupported as error:
            failure = Failure("unsupported", message_of(error) or "no reason given")
        except Unavailable as error:
            failure = Failure("unavailable", message_of(error) or "no reason given")
        except ImportError as error:
            failure = Failure("unavailable", import_failure(measurement.entry, error))
        if failure:
            who = name_ranks([self.ranks.rank], world_size)
            self._tell_parent(measurement, replace(failure, reason=who + failure.reason))

        results, failures = zip(*self.ranks.gather((result, failure)), strict=True)
        if not any(failures):
            return list(results)
        worst = max(filter(None, failures), key=lambda one: one.status == "wrong")
        alike = [rank for rank, one in enumerate(failures) if one and one.status == worst.status]
        who = name_ranks(alike, world_size, unless_all=worst.status != "wrong")
        raise PointFailed(worst.status, who + worst.reason, worst.errors, worst.is_final)

    def report(self, measurement: Measurement) -> None:
        self.beat(Heartbeat(self.now() + measurement.context.job.timeout))
        if self.ranks.rank == 0:
            measurement.result.backend_version = self.backends.version(measurement.entry)
            self.send(PointDone(measurement.point, measurement.result))

    def _tell_parent(self, measurement: Measurement, failure: Failure) -> None:
        """So that a crash or a hang in what follows cannot hide `failure`."""
        if failure.status == "oom":  # which may be tried again
            return
        result = replace(measurement.result, failure=failure)
        self.send(RankFailed(self.ranks.rank, measurement.point, result, halted=False))
        if self.ranks.world_size > 1:
            deadline = min(self._turn.deadline, self.now() + _GRACE)
            self._turn = self._turn._replace(deadline=deadline)
            self.beat(self._turn)

    def _handle_exception(self, measurement: Measurement, error: BaseException, phase: str) -> None:
        self.mark(marker("", ""))
        with suppress(OSError, ValueError):
            print(f"{measurement.entry.name}, point {measurement.point}:", file=sys.stderr)
            traceback.print_exception(error)
        result = measurement.result  # a wrong answer says more than a failed clean-up
        result.failure = result.failure or describe_error(error, phase)
        traceback.clear_frames(error.__traceback__)
        is_alone = self.ranks.world_size == 1
        if is_alone and not isinstance(error, WorkerUnusable) and self._device_still_works():
            with suppress(Exception):
                measurement.close()
            return
        # Other ranks may be inside a collective, or the CUDA context is lost.
        self.send(RankFailed(self.ranks.rank, measurement.point, result, halted=True))
        self.halt()

    def _device_still_works(self) -> bool:
        if not self.ranks.on_gpu:
            return True
        if self._turn.phase == CAPTURING:  # a broken capture leaves the allocator capturing
            return False
        try:
            self.ranks.synchronize()
            return bool(torch.ones(1, device=self.ranks.device).item())
        except RuntimeError:
            return False
