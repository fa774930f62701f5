"""Writes a run's rows, and knows which points have one and which backends are given up on."""

import logging
import os
import threading
from collections import Counter

from sweeper.config import placement
from sweeper.errors import ConfigError
from sweeper.launch.execute import Execution
from sweeper.launch.revision import revision
from sweeper.launch.rows import Device, make_row
from sweeper.masking import Mask
from sweeper.plan.plan import BackendKey, Case
from sweeper.results.point import Failure, PointResult, Provenance
from sweeper.results.schema import FAILED
from sweeper.results.store import Journal

_LOG = logging.getLogger(__name__)
_MOST_CRASHES = 3


class ResultRecorder:
    def __init__(self, execution: Execution) -> None:
        self.execution, self.plan, earlier = execution, execution.plan, execution.earlier_rows
        self.done = {row["point_id"] for row in earlier}
        self.failures = sum(row["status"] in FAILED for row in earlier)
        self._mask = Mask(os.environ | execution.secrets)
        self._revision = revision(self.plan.cwd)
        self._warned: set[str] = set()
        self._first = next((row for row in earlier if row["device_name"]), None)
        ok = (row for row in earlier if row["status"] == "ok")
        self._libraries = {(row["scenario"], row["backend"]): row["backend_version"] for row in ok}
        self._crashes: Counter[BackendKey] = Counter()
        self._lock = threading.Lock()
        self._journal = Journal(execution.folder)

    def pending(self, case: Case) -> Case:
        """`case`, less its points that have a row. Those that are not to run get theirs now."""
        lack = placement.lacking(self.plan, self.plan.jobs[case.job])
        for point in case.without(self.done).points:
            if lack:
                self.record(case, point, PointResult(Failure("unavailable", lack)), Device())
            elif self._crashes[self._backend_key(case, point)] >= _MOST_CRASHES:
                reason = f"not tried: it crashed or hung {_MOST_CRASHES} times running"
                self.record(case, point, PointResult(Failure("skipped", reason)), Device())
        return case.without(self.done)

    def record(self, case: Case, point: str, result: PointResult, device: Device) -> None:
        row = make_row(self.plan, case, point, self._mask.within(result), device)
        row = vars(self._revision) | row  # a scenario's own column of such a name wins
        if row["status"] in FAILED:  # a backend that met a full disk is not at fault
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

    def check_provenance(self, provenance: Provenance) -> None:
        """New rows must be comparable with the earlier ones."""
        if self._first is None:
            return
        if (before := self._first["device_name"]) != provenance.device_name:
            devices = f"the run's rows are from {before}, and this is {provenance.device_name}"
            raise ConfigError(f"{devices}: resume it on that kind of device")
        for name, version in vars(provenance).items():
            if name.endswith("_version"):
                self._compare(name.removesuffix("_version"), self._first[name], version)

    def close(self) -> None:
        self._journal.close()

    def _backend_key(self, case: Case, point: str) -> BackendKey:
        return case.backend_key(self.plan.jobs[case.job], point)

    def _compare(self, what: str, before: str | None, now: str | None) -> None:
        if before != now and what not in self._warned:
            self._warned.add(what)
            _LOG.warning(f"Warning: the version of {what} has changed, from {before} to {now}.")
