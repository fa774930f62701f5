"""Runs the races that a rank is sent, one at a time."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sweeper.channel import Message
from sweeper.plan.plan import Case, Job
from sweeper.worker import ceilings, memory
from sweeper.worker.coordinator import RankCoordinator
from sweeper.worker.heartbeat import Heartbeat
from sweeper.worker.measure_case import measure_case
from sweeper.worker.measurement import DTYPES, CaseContext

_SETUP_TIME = 120  # seconds for what is no point's turn


class Server:
    def __init__(self, coordinator: RankCoordinator, traces: Path) -> None:
        self._coordinator = coordinator
        self._traces = traces
        self._memory_level = memory.in_use(coordinator.ranks)

    def run(self, task: Message) -> None:
        """`task` holds a job, a race, and the ceilings that this run has measured so far."""
        coordinator, ranks = self._coordinator, self._coordinator.ranks
        job, case = Job.from_json(task["job"]), Case.from_json(task["race"])
        coordinator.heartbeat(Heartbeat(time.monotonic() + _SETUP_TIME))
        if ranks.rank == 0 and ranks.sharing == 1:
            self._measure_ceilings(case, task["ceilings"])
        ranks.gather_numbers(0)
        measure_case(CaseContext(job, case, ranks), coordinator, self._traces)
        self._memory_level = memory.collect_if_above(self._memory_level, ranks)
        coordinator.heartbeat(Heartbeat())
        if ranks.rank == 0:
            coordinator.send({"type": "done"})

    def _measure_ceilings(self, case: Case, known: dict[str, float | None]) -> None:
        ranks = self._coordinator.ranks
        measures: dict[str, tuple[int | None, Callable[[], float]]] = {
            "copy": (case.work.bytes, lambda: ceilings.copy_gb_s(ranks)),
            case.dtype: (
                case.work.flops,
                lambda: ceilings.matmul_tflops(DTYPES[case.dtype], ranks),
            ),
        }
        for name, (needed, measure) in measures.items():
            if needed and name not in known:
                value = None
                with suppress(RuntimeError):  # no room for its buffers: the roofline stays null
                    value = measure()
                self._coordinator.send({"type": "ceiling", "name": name, "value": value})
