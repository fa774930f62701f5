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
from sweeper.worker import origin
from sweeper.worker.availability import import_failure
from sweeper.worker.entrant import Entrant
from sweeper.worker.note import Note
from sweeper.worker.ranks import Ranks
from sweeper.worker.verdict import Verdict, describe_error, name_ranks

T = TypeVar("T")

CAPTURING = "warming up or capturing its graph"
_GRACE = 8.0  # seconds for the other ranks to notice a verdict, before they count as stuck


@dataclass
class Referee:
    ranks: Ranks
    send: Callable[[Message], None]
    note: Callable[[Note], None]
    halt: Callable[[], NoReturn]  # this process cannot go on
    nvtx: bool = False
    _current: Note = field(default_factory=Note)

    @contextmanager
    def turn(self, entrant: Entrant, phase: str) -> Iterator[None]:
        """Whatever goes wrong in here is charged to `entrant`, whose row then has a status."""
        start = time.monotonic()
        entrant.row.setdefault("started_at", time.time_ns() // 1000)
        self._write(Note(start + entrant.course.job.timeout - entrant.spent, entrant.point, phase))
        if self.nvtx:
            torch.cuda.nvtx.range_push(f"{entrant.backend.name} {entrant.point}")  # type: ignore[no-untyped-call]
        try:
            try:
                yield
            except Verdict as verdict:
                entrant.row |= verdict.row
                self._announce(entrant, verdict.row)
                entrant.close()
                self.ranks.gather(None)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self._fault(entrant, error, phase)
        finally:
            if self.nvtx:
                torch.cuda.nvtx.range_pop()  # type: ignore[no-untyped-call]
            entrant.spent += time.monotonic() - start

    def together(self, entrant: Entrant, step: Callable[[], T]) -> list[T]:
        """Every rank's result of `step`. If any declines or is wrong, all raise that Verdict."""
        result: Any = None
        own: dict[str, Any] | None = None
        try:
            result = step()
        except Verdict as verdict:
            own = verdict.row
        except (Unsupported, Unavailable) as error:
            status = "unsupported" if isinstance(error, Unsupported) else "unavailable"
            own = {"status": status, "reason": str(error) or "no reason given"}
        except ImportError as error:
            own = {"status": "unavailable", "reason": import_failure(entrant.backend, error)}
        world_size = self.ranks.world_size
        if own:
            who = name_ranks([self.ranks.rank], world_size)
            self._announce(entrant, own | {"reason": who + own["reason"]})

        results, verdicts = zip(*self.ranks.gather((result, own)), strict=True)
        if not any(verdicts):
            return list(results)
        row = max(filter(None, verdicts), key=lambda one: one["status"] == "wrong")
        alike = [
            rank for rank, one in enumerate(verdicts) if one and one["status"] == row["status"]
        ]
        unanimous = len(alike) == world_size and row["status"] != "wrong"
        who = "" if unanimous else name_ranks(alike, world_size)
        raise Verdict(**row | {"reason": who + row["reason"]})

    def report(self, entrant: Entrant) -> None:
        self._write(Note(time.monotonic() + entrant.course.job.timeout))
        if self.ranks.rank == 0:
            row = entrant.row | {"backend_version": origin.backend_version(entrant.backend)}
            self.send({"type": "row", "point": entrant.point, "row": row})

    def _write(self, note: Note) -> None:
        self._current = note
        self.note(note)

    def _announce(self, entrant: Entrant, row: dict[str, Any]) -> None:
        """Tell the launcher at once: the other ranks may be waiting in a collective for good."""
        if self.ranks.world_size > 1 and row["status"] != "oom":  # which may be tried again
            self.send({"type": "verdict", "point": entrant.point, "row": entrant.row | row})
            deadline = min(self._current.deadline, time.monotonic() + _GRACE)
            self._write(self._current._replace(deadline=deadline))

    def _fault(self, entrant: Entrant, error: BaseException, phase: str) -> None:
        with suppress(OSError):
            print(f"{entrant.backend.name}, point {entrant.point}:", file=sys.stderr)
            traceback.print_exception(error)
        if "status" not in entrant.row:  # a wrong answer says more than a failed clean-up
            entrant.row |= describe_error(error, phase)
        traceback.clear_frames(error.__traceback__)
        if self.ranks.world_size == 1 and self._is_sound():
            with suppress(Exception):
                entrant.close()
            return
        # Other ranks may be inside a collective, or the CUDA context is lost.
        self.send({"type": "raised", "point": entrant.point, "row": entrant.row})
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
