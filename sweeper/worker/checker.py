"""One backend's own inputs: fills them, makes a call, and judges what comes of it."""

import math
import operator
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sweeper.contract import Expected, InputSet, Site
from sweeper.errors import Unsupported
from sweeper.results.point import Errors
from sweeper.worker import check, evidence, inputs
from sweeper.worker.backend import LoadedBackend, as_checked
from sweeper.worker.case_context import CaseContext
from sweeper.worker.failure import PointFailed, blaming_the_scenario
from sweeper.worker.timers import Isolated

Fill = Callable[[Any, Site], None]


class Checker:
    def __init__(self, backend: LoadedBackend, context: CaseContext, point: str) -> None:
        self.backend, self.context, self._point = backend, context, point
        self.errors: list[Errors] = []  # on the scenario's ordinary inputs
        self.exact_error: float | None = None  # of a sparse backend in its exact setting
        self.checked_fraction, self.checked_calls = 0.0, 0
        self.had_empty_reference = False
        self.tolerance = backend.entry.tolerance  # None is the dtype's own
        self.expected: Sequence[Expected] = ()  # the latest reference
        self._is_current = False  # whether it is that of the present values
        self._site, self._draws = context.site, zlib.crc32(point.encode()) << 16
        with blaming_the_scenario(context.job.scenario, "allocate"):
            self.problem = context.scenario.allocate(self._site)
        self._plain = [
            one for one in inputs.tensors(self.problem).values() if not one.requires_grad
        ]
        self.fill(context.scenario.fill, draw=0)

    @property
    def ordinary_fill(self) -> Fill:
        """It renews all that the backend must read on every call."""
        scenario = self.context.scenario
        return (self.backend.entry.kind == "bound" and scenario.fill_bound) or scenario.fill

    def allow_for_loss(self) -> None:
        """For a call that works in fewer bits than its inputs have."""
        if allowed := self.context.lossy_tolerance:
            self.tolerance = max(self.tolerance or 0.0, allowed)

    def new_draw(self) -> int:
        """For values that no backend or reference has seen yet. It is the same on all ranks."""
        self._draws += 1
        return self._draws

    def fill(self, fill: Fill, draw: int) -> None:
        """Write values, and remember them for `judge`."""
        self._site, self._is_current = replace(self._site, draw=draw), False
        with self._in_scenario("fill"):
            fill(self.problem, self._site)
        self.remember()

    def remember(self) -> None:
        with self._in_scenario("writes"):
            self.before = inputs.Snapshot(self.context.scenario, self.problem)

    @property
    def quickly(self) -> Isolated:
        """For a call that is made many times. A replay runs none of the backend's Python."""
        return operator.call if self.context.graphed else self.backend.isolation.resume

    def call(self, call: Callable[[], Any], isolated: Isolated | None = None) -> Any:
        self.context.ranks.synchronize()
        result = (isolated or self.backend.isolation.run)(call)
        self.context.ranks.synchronize()
        if result is None:
            raise Unsupported("its call returned None")
        return result

    def judge(self, result: Any, remark: str, input_set: InputSet[Any] | None = None) -> None:
        """`remark` says which inputs these are, should they expose a fault."""
        entry = self.backend.entry
        with self.explaining(result, remark):
            self.before.check_effects(must_write=entry.kind != "bound")
            # The reference runs only now, so that no freed memory held the answer during the call.
            self._update_reference(input_set)
            allowed = self.tolerance if entry.exact_options is None else math.inf
            errors = self._compare(result, allowed, input_set)
        if entry.exact_options is not None:
            # A sparse backend's error on random data means little, so its exact setting is judged.
            self.before.restore_overwritten()
            result = self.call(as_checked(self.backend.prepare(self.problem, entry.exact_options)))
            with self.explaining(result, remark):
                exact = self._compare(result, self.tolerance, input_set)
            errors = replace(errors, tolerance=exact.tolerance)
            if input_set is None:
                self.exact_error = max(self.exact_error or 0.0, exact.rel_error)
        self.checked_calls += 1
        self.checked_fraction = max(self.checked_fraction, errors.checked_fraction)
        if input_set is None:
            self.errors.append(errors)

    def pattern(self, result: Any, input_set: InputSet[Any]) -> str | None:
        """What the wrong rows of `result` have in common, if it has any."""
        self._update_reference(input_set)
        try:
            self._compare(result, self.tolerance, input_set)
        except PointFailed as failed:
            return failed.failure.reason.splitlines()[-1]
        return None

    @contextmanager
    def explaining(self, result: Any, remark: str) -> Iterator[None]:
        """Adds `remark` to a `wrong`, and with check_only saves the inputs and `result`."""
        try:
            yield
        except PointFailed as failed:
            if failed.failure.status != "wrong":
                raise
            lines = [failed.failure.reason, f"inputs: {remark}"]
            if self.context.job.check_only:
                given, outputs = inputs.tensors(self.before.original()), check.outputs_of(result)
                path = self.context.file("failures", self._point, ".pt")
                expected = self.expected if self._is_current else ()
                lines.append(evidence.save(path, given, outputs, expected))
            raise PointFailed("wrong", "\n".join(lines), failed.failure.errors) from None

    def bad_reference(self, fault: str) -> PointFailed:
        reason = f"the scenario {self.context.job.scenario} failed: its reference {fault}"
        return PointFailed("error", reason, is_final=True)

    def _compare(self, result: Any, tolerance: float | None, of: InputSet[Any] | None) -> Errors:
        is_empty = not any(right.values.numel() for right in self.expected)
        self.had_empty_reference |= is_empty  # which is right on a rank that gets no result
        try:
            return check.judge(
                result, self.expected, self._site.dtype, tolerance, of.tolerance if of else 0
            )
        except PointFailed:
            if is_empty:
                raise self.bad_reference("is empty") from None
            raise

    def _update_reference(self, input_set: InputSet[Any] | None) -> None:
        if self._is_current:
            return
        if self._site.draw:
            self.expected = self._reference(input_set)
        else:
            self.expected = self.context.first_reference or self._reference(input_set)
            self.context.first_reference = self.expected
        self._is_current = True

    def _reference(self, input_set: InputSet[Any] | None) -> Sequence[Expected]:
        reference = (input_set and input_set.reference) or self.context.scenario.reference
        with self._in_scenario("reference"), check.full_precision():
            made = reference(self.before.original(), self._site)
            expected = [made] if isinstance(made, Expected) else list(made)
            if not all(check.is_finite(right.values) for right in expected):
                raise self.bad_reference("holds NaN or infinity")
        return expected

    @contextmanager
    def _in_scenario(self, part: str) -> Iterator[None]:
        with (
            blaming_the_scenario(self.context.job.scenario, part),
            inputs.not_requiring_grad(self._plain),
        ):
            yield
