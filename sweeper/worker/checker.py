"""One backend's own inputs, and the two checks of what it makes of them."""

import math
import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sweeper.contract import Expected
from sweeper.errors import Unsupported
from sweeper.results.point import Errors
from sweeper.worker import check, inputs
from sweeper.worker.backend import LoadedBackend
from sweeper.worker.case_context import CaseContext
from sweeper.worker.failure import PointFailed


class Checker:
    def __init__(self, backend: LoadedBackend, context: CaseContext) -> None:
        self._backend, self._context, self._site = backend, context, context.site
        self.problem = context.scenario.allocate(self._site)
        context.scenario.fill(self.problem, self._site)
        self.before = inputs.Snapshot(context.scenario, self.problem)
        self.errors: list[Errors] = []
        self.exact_error: float | None = None  # of a sparse backend in its exact setting

    def call(self, call: Callable[[], Any]) -> Any:
        self._context.ranks.synchronize()
        result = call()
        self._context.ranks.synchronize()
        if result is None:
            raise Unsupported("its call returned None")
        return result

    def judge(self, result: Any) -> None:
        context, entry, site = self._context, self._backend.entry, self._site
        self.before.check_effects(must_write=entry.kind != "bound")
        # The reference runs only now, so that no freed memory held the answer during the call.
        expected = context.first_reference if site.draw == 0 else None
        if expected is None:
            with check.full_precision():
                made = context.scenario.reference(self.before.original(), site)
            expected = [made] if isinstance(made, Expected) else made
            context.first_reference = expected if site.draw == 0 else None
        if entry.exact_options is None:
            self.errors.append(check.judge(result, expected, site.dtype, entry.tolerance))
            return
        # A sparse backend's error on random data means little, so its exact setting is judged.
        sparse = check.judge(result, expected, site.dtype, math.inf)
        self.before.restore_overwritten()
        result = self.call(self._backend.prepare(self.problem, entry.exact_options))
        exact = check.judge(result, expected, site.dtype, entry.tolerance)
        self.errors.append(replace(sparse, tolerance=exact.tolerance))
        self.exact_error = max(self.exact_error or 0.0, exact.rel_error)

    def check_on_new_values(self, timed_call: Callable[[], Any], point: str) -> None:
        """What was timed must be right on values that no backend or reference has seen yet."""
        scenario = self._context.scenario
        self._site = replace(self._site, draw=1 + zlib.crc32(point.encode()))
        fill_bound = self._backend.entry.kind == "bound" and scenario.fill_bound
        (fill_bound or scenario.fill)(self.problem, self._site)
        self.before = inputs.Snapshot(scenario, self.problem)
        try:
            self.judge(self.call(timed_call))
        except PointFailed as failed:
            reason = f"{failed} (on new values after the timing; its first call was right)"
            raise PointFailed(failed.failure.status, reason, failed.failure.errors) from None
