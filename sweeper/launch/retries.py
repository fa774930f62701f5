"""Points that failed in a worker which another backend had used, and so get a fresh one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sweeper.plan.plan import BackendKey, Case, Job
from sweeper.results.point import Failure, PointResult

_RETRIED = ("error", "crashed", "oom")
_MOST_WAITING = 64


@dataclass(frozen=True)
class _Retry:
    case: Case  # with that point alone
    backend: BackendKey
    first: Failure


class Retries:
    """A backend's points wait for each other, so that one fresh worker serves many."""

    def __init__(self) -> None:
        self._users: set[BackendKey] = set()  # of the running worker
        self._waiting: dict[str, _Retry] = {}
        self._running: dict[str, _Retry] = {}

    @property
    def waiting(self) -> set[str]:
        return set(self._waiting)

    @property
    def are_due(self) -> bool:
        """A worker that has run out of memory may leak, and one that crashed is gone anyway."""
        is_urgent = any(retry.first.status != "error" for retry in self._waiting.values())
        return is_urgent or len(self._waiting) >= _MOST_WAITING

    def worker_started(self) -> None:
        self._users.clear()

    def backend_started(self, job: Job, case: Case, point: str) -> None:
        self._users.add(case.backend_key(job, point))

    def postpone(self, job: Job, case: Case, point: str, result: PointResult) -> bool:
        """Whether `result` is set aside, for the point to be tried again."""
        failure, backend = result.failure, case.backend_key(job, point)
        if not failure or failure.status not in _RETRIED or failure.is_final:
            return False
        if point in self._running or not self._users - {backend}:
            return False
        alone = replace(case, points={point: case.points[point]})
        self._waiting[point] = _Retry(alone, backend, failure)
        return True

    def take(self) -> Iterator[tuple[Case, bool]]:
        """Each waiting point as a case, and whether another backend has used the worker."""
        self._running, self._waiting = self._waiting, {}
        for retry in sorted(self._running.values(), key=lambda retry: repr(retry.backend)):
            yield retry.case, bool(self._users - {retry.backend})

    def noted(self, point: str, result: PointResult) -> PointResult:
        """`result`, with a warning if it is from a second try."""
        if (retry := self._running.get(point)) is None:
            return result
        first = f"{retry.first.status}: {retry.first.reason.splitlines()[0]}"
        warning = f"tried again in a fresh worker: beside other backends it was {first}"
        return replace(result, warnings=[*result.warnings, warning])
