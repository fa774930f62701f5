"""Runs the races that a rank is sent, one at a time."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sweeper.channel import Message
from sweeper.plan.plan import Job, Race
from sweeper.worker import ceilings, memory
from sweeper.worker.entrant import DTYPES, Course
from sweeper.worker.note import Note
from sweeper.worker.race import run_race
from sweeper.worker.referee import Referee

_CHORES = 120  # seconds for what is no point's turn


class Server:
    def __init__(self, referee: Referee, traces: Path) -> None:
        self._referee = referee
        self._traces = traces
        self._memory_level = memory.in_use(referee.ranks)

    def run(self, task: Message) -> None:
        """`task` holds a job, a race, and the ceilings that this run has measured so far."""
        referee, ranks = self._referee, self._referee.ranks
        job, race = Job.from_json(task["job"]), Race.from_json(task["race"])
        referee.note(Note(time.monotonic() + _CHORES))
        if ranks.rank == 0 and ranks.sharing == 1:
            self._measure_ceilings(race, task["ceilings"])
        ranks.gather_numbers(0)
        run_race(Course(job, race, ranks), referee, self._traces)
        self._memory_level = memory.collect_if_above(self._memory_level, ranks)
        referee.note(Note())
        if ranks.rank == 0:
            referee.send({"type": "done"})

    def _measure_ceilings(self, race: Race, known: dict[str, float | None]) -> None:
        ranks = self._referee.ranks
        measures: dict[str, tuple[int | None, Callable[[], float]]] = {
            "copy": (race.work.bytes, lambda: ceilings.copy_gb_s(ranks)),
            race.dtype: (
                race.work.flops,
                lambda: ceilings.matmul_tflops(DTYPES[race.dtype], ranks),
            ),
        }
        for name, (needed, measure) in measures.items():
            if needed and name not in known:
                value = None
                with suppress(RuntimeError):  # no room for its buffers: the roofline stays null
                    value = measure()
                self._referee.send({"type": "ceiling", "name": name, "value": value})
