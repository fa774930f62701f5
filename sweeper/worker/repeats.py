"""Checks many calls against each other, since a kernel with a race is wrong only now and then.

The calls take turns between two sets of values. So what a call wrongly takes from the one before,
such as a partial sum or a peer's buffer, is not by chance the right thing.
"""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.autograd.graph import increment_version

from sweeper.contract import Expected
from sweeper.dtypes import DTYPES
from sweeper.worker import check, inputs
from sweeper.worker.checker import Checker
from sweeper.worker.failure import PointFailed

FEWEST, USUAL, MOST = 3, 48, 256  # calls
_PATIENCE = 2.0  # seconds that the usual calls may take, unless `timing.max_time` is more
_TIMED_EVERY = 15  # odd, so that it meets both sets of values
_REMARK = "two ordinary sets in turn. A call that is wrong only now and then suggests a race"
_LARGEST = 2**28  # bytes of an input that are kept twice; with a larger one the values stay


def check_repeats(
    checker: Checker, single: Callable[[], Any], timed: Callable[[], Any], seconds: float
) -> None:
    """The inputs must be freshly filled. Beyond the usual calls it goes on for `seconds`."""
    job, ranks = checker.context.job, checker.context.ranks
    restorers, firsts = _two_sets_of_values(checker), dict[int, list[Expected]]()
    patience, start = min(max(_PATIENCE, job.timing.max_time), job.timeout / 4), time.perf_counter()
    failure: PointFailed | None = None
    for number in itertools.count(1):
        restorers[turn := number % 2]()
        result = checker.call(timed if number % _TIMED_EVERY == FEWEST else single, checker.quickly)
        try:
            firsts[turn] = _held_against(firsts.get(turn), result, checker, number)
        except PointFailed as failed:
            failure = failed
        elapsed, faults = ranks.gather_numbers(time.perf_counter() - start, bool(failure))
        is_enough = number >= MOST or (number >= USUAL and max(elapsed) >= seconds)
        if any(faults) or is_enough or (number >= FEWEST and max(elapsed) >= patience):
            break
    if failure:
        outputs = [one.clone() if torch.is_tensor(one) else one for one in check.outputs_of(result)]
        restorers[turn]()  # the inputs as that call got them, for saving
        checker.remember()
        with checker.explaining(outputs, _REMARK):
            raise failure
    restorers[1]()
    checker.before.check_effects(must_write=False)
    checker.checked_calls += number


def _two_sets_of_values(checker: Checker) -> list[Callable[[], None]]:
    """For each, a function that puts it into the inputs, far more quickly than a fill."""
    scenario, named = checker.context.scenario, inputs.tensors(checker.problem)
    raw = {name: inputs.bytes_under(tensor) for name, tensor in named.items()}
    earlier = checker.before
    old = {name: one.clone() for name, one in raw.items() if len(one) <= _LARGEST}
    checker.fill(scenario.fill_bound or scenario.fill, checker.new_draw())
    names = checker.before.changed_since(earlier)
    if not names <= old.keys():
        return [checker.before.restore_overwritten] * 2

    def restore(values: dict[str, torch.Tensor]) -> None:
        for name, saved in values.items():
            raw[name].copy_(saved)
            increment_version(named[name])

    sets = {name: old[name] for name in names}, {name: raw[name].clone() for name in names}
    return [partial(restore, values) for values in sets]


def _held_against(
    first: list[Expected] | None, result: Any, checker: Checker, number: int
) -> list[Expected]:
    """`first` is the first result on the same values. If there is none, this one is returned."""
    entry, site, outputs = checker.backend.entry, checker.context.site, check.outputs_of(result)
    if first is not None and _is_identical(outputs, first):
        return first
    # Two right results may each be off by the tolerance, in opposite directions.
    is_exact = not checker.tolerance and all(right.exact for right in checker.expected)
    allowed = None if is_exact else 2 * (checker.tolerance or DTYPES[site.shape.dtype].tolerance)
    try:
        if first is None:
            check.check_forms(result, checker.expected, site.dtype)
            pairs = zip(outputs, checker.expected, strict=True)
            return [_as_expected(output.detach(), right, checker) for output, right in pairs]
        check.judge(result, first, site.dtype, math.inf if entry.exact_options else allowed)
    except PointFailed as failed:
        against = "" if first is None else f", held against call {2 - number % 2}"
        raise PointFailed("wrong", f"in repeated call {number}{against}: {failed}") from None
    return first


def _is_identical(outputs: list[Any], first: list[Expected]) -> bool:
    return len(outputs) == len(first) and all(
        torch.is_tensor(output) and torch.equal(output, right.values)
        for output, right in zip(outputs, first, strict=True)
    )


def _as_expected(output: torch.Tensor, right: Expected, checker: Checker) -> Expected:
    """Rows that no reference covers may be padding, and hold anything."""
    index = () if checker.checked_fraction == 1 else right.index
    return replace(right, values=output[index].clone(), shape=output.shape, index=index, floor=None)
