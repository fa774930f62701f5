"""Keeps a run's books: which points have a row, and which backends are given up on."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from sweeper.environment import without_secrets
from sweeper.errors import ConfigError
from sweeper.launch.rows import make_row
from sweeper.plan.plan import Case, Plan
from sweeper.results.schema import FAILED, Row
from sweeper.results.store import Journal

_MOST_CRASHES = 3
_VERSIONS = ("sweeper", "torch", "cuda", "rocm", "cudnn", "nccl", "driver")


class ResultRecorder:
    """`earlier` are the rows that stand from before: their points are not run again."""

    def __init__(
        self,
        plan: Plan,
        folder: Path,
        earlier: Sequence[Row],
        secrets: dict[str, str],
        warn: Callable[[str], None],
    ) -> None:
        self.plan = plan
        self.done = {row["point_id"] for row in earlier}
        self.failures = sum(row["status"] in FAILED for row in earlier)
        self._environ = os.environ | secrets
        self._warn = warn
        self._warned: set[str] = set()
        self._first = next((row for row in earlier if row["device_name"]), None)
        self._libraries = {
            (row["scenario"], row["backend"]): row["backend_version"]
            for row in earlier
            if row["status"] == "ok"
        }
        self._crashes: Counter[tuple[str, str | None]] = Counter()
        self._lock = threading.Lock()
        self._journal = Journal(folder)

    def pending(self, case: Case) -> Case:
        """`race`, less its points that have a row. Those given up on get theirs now."""
        for point in case.without(self.done).points:
            if self._crashes[self._backend_key(case, point)] >= _MOST_CRASHES:
                reason = f"not tried: it crashed or hung {_MOST_CRASHES} times running"
                self.record(case, point, {"status": "skipped", "reason": reason}, {})
        return case.without(self.done)

    def record(
        self, case: Case, point: str, found: Row, ceilings: Mapping[str, float | None]
    ) -> None:
        row = make_row(self.plan, case, point, found, ceilings)
        if row.get("reason"):
            row["reason"] = without_secrets(row["reason"], self._environ)
        if row["status"] in FAILED:  # a worker that could not write its log is not at fault
            self._journal.check_room()
        with self._lock:
            if point in self.done:
                return
            self._journal.append(row)
            self.done.add(point)
            self.failures += row["status"] in FAILED
            if row["status"] in ("crashed", "timeout"):
                self._crashes[self._backend_key(case, point)] += 1
            elif row["status"] != "skipped":
                self._crashes[self._backend_key(case, point)] = 0
        if row["status"] == "ok" and (key := (row["scenario"], row["backend"])) in self._libraries:
            self._compare(row["backend"], self._libraries[key], row.get("backend_version"))

    def check_provenance(self, provenance: Row) -> None:
        """New rows must be comparable with the earlier ones."""
        if self._first is None:
            return
        if provenance["device_name"] != self._first["device_name"]:
            raise ConfigError(
                f"the run's rows are from {self._first['device_name']}, and this is "
                f"{provenance['device_name']}: resume it on that kind of device"
            )
        for name in _VERSIONS:
            self._compare(name, self._first[f"{name}_version"], provenance.get(f"{name}_version"))

    def close(self) -> None:
        self._journal.close()

    def _backend_key(self, case: Case, point: str) -> tuple[str, str | None]:
        backend = self.plan.jobs[case.job].backends[case.points[point]]
        return backend.name, backend.target

    def _compare(self, what: str, before: str | None, now: str | None) -> None:
        if before != now and what not in self._warned:
            self._warned.add(what)
            self._warn(f"Warning: the version of {what} has changed, from {before} to {now}.")
