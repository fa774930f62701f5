"""Holds a backend's outputs against the reference. The worst row of any output decides."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import astuple
from typing import Any

import torch
from torch import Tensor

from sweeper.contract import Expected
from sweeper.dtypes import DTYPES, dtype_name
from sweeper.results.point import Errors
from sweeper.worker import locate
from sweeper.worker.failure import PointFailed

_CHUNK = 2**24  # elements compared at once
_ZERO = 1e-5  # of the mean norm: a right row that is smaller is zero, but for rounding


def worst(errors: Sequence[Errors]) -> Errors:
    rel_error, tolerance, max_abs_error, cosine, fraction = zip(*map(astuple, errors), strict=True)
    return Errors(max(rel_error), max(tolerance), max(max_abs_error), min(cosine), min(fraction))


def outputs_of(result: object) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [result]


def judge(
    result: object,
    expected: Sequence[Expected],
    dtype: torch.dtype,
    tolerance: float | None,
    at_least: float = 0.0,
) -> Errors:
    """The errors of `result`, or PointFailed. `tolerance` None is the dtype's own."""
    check_forms(result, expected, dtype)
    measured, faults, places = [], [], list[str]()
    for output, right in zip(outputs_of(result), expected, strict=True):
        usual = 0.0 if right.exact else DTYPES[dtype_name(dtype)].tolerance * right.tolerance_factor
        allowed = max(tolerance or usual, at_least)
        errors, by_row = _measure(output, right, allowed)
        measured.append(errors)
        if not allowed and errors.max_abs_error:
            faults.append(f"{right.name} must be exact, and is off by {errors.max_abs_error:.3g}")
        elif not errors.rel_error <= allowed:
            off = f"{right.name} is off by {errors.rel_error:.3g} in its worst row"
            faults.append(f"{off}, and the tolerance is {allowed:g}")
        if faults and not places:
            places = locate.wrong_rows(output.detach(), right, by_row, allowed)
    if faults:
        raise PointFailed("wrong", "\n".join(["; ".join(faults), *places]), worst(measured))
    return worst(measured)


def check_forms(result: object, expected: Sequence[Expected], dtype: torch.dtype) -> None:
    """There is a finite tensor for each of `expected`, of the right shape, dtype and device."""
    outputs = outputs_of(result)
    if len(outputs) != len(expected):
        names = ", ".join(one.name for one in expected)
        raise PointFailed("wrong", f"it returned {len(outputs)} values in place of: {names}")
    for output, right in zip(outputs, expected, strict=True):
        _check_form(output, right, right.dtype or dtype)


def is_finite(tensor: Tensor) -> bool:
    """The extremes show a NaN or an infinity, with no mask as large as the tensor."""
    return not tensor.numel() or bool(torch.stack([tensor.amin(), tensor.amax()]).isfinite().all())


@contextmanager
def full_precision() -> Iterator[None]:
    """Turns TF32 off, whatever a backend has set, and gives the backend its setting back."""
    matmul = torch.backends.cuda.matmul
    with ExitStack() as restore:
        if matmul.fp32_precision == "tf32":
            restore.callback(setattr, matmul, "fp32_precision", "tf32")
            matmul.fp32_precision = "ieee"
        yield


def _check_form(output: object, right: Expected, dtype: torch.dtype) -> None:
    if not isinstance(output, Tensor):
        raise PointFailed("wrong", f"{right.name} is a {type(output).__name__}, not a tensor")
    shape = list(right.values.shape if right.shape is None else right.shape)
    for what, got, wanted in (
        ("shape", list(output.shape), shape),
        ("dtype", output.dtype, dtype),
        ("device", output.device, right.values.device),
    ):
        if got != wanted:
            raise PointFailed("wrong", f"{right.name} has {what} {got}, and must have {wanted}")
    if not is_finite(output):
        places = locate.not_finite(output.detach(), right)
        raise PointFailed("wrong", "\n".join([f"{right.name} holds NaN or infinity", *places]))


def _measure(output: Tensor, right: Expected, tolerance: float) -> tuple[Errors, Tensor]:
    """Also returns the relative error of each row."""
    got, wanted = torch.atleast_2d(output.detach()[right.index], right.values.detach())  # type: ignore[no-untyped-call]
    fraction = got.numel() / output.numel() if output.numel() else 1.0
    if not got.numel() or (right.exact and torch.equal(got, wanted.to(got.dtype))):
        return Errors(0.0, tolerance, 0.0, 1.0, fraction), got.new_empty(0)
    width = wanted.shape[-1]
    precise = torch.promote_types(wanted.dtype, torch.float32)
    step = max(_CHUNK // width, 1)
    distances, sizes, sums = [], [], []
    for a, b in zip(*(t.reshape(-1, width).split(step) for t in (got, wanted)), strict=True):
        a, b = a.to(precise), b.to(precise)  # [rows, width]
        apart = a - b
        distances.append(apart.norm(dim=1))
        sizes.append(b.norm(dim=1))
        squares = (a.norm(dim=1).square().sum(), sizes[-1].square().sum())
        sums.append(torch.stack([apart.abs_().max(), (a * b).sum(), *squares]))
    by_row = torch.cat(distances) / _floored(torch.cat(sizes), right.floor)
    table = torch.stack(sums).cpu().double()
    dot, a_squares, b_squares = table[:, 1:].sum(0).tolist()
    cosine = dot / math.sqrt(a_squares * b_squares) if a_squares * b_squares else 0.0
    max_abs_error = float(table[:, 0].max())
    return Errors(float(by_row.max()), tolerance, max_abs_error, min(cosine, 1.0), fraction), by_row


def _floored(norms: Tensor, floor: float | Tensor | None) -> Tensor:
    if isinstance(floor, Tensor):
        return norms.maximum(floor.flatten()).clamp_min(torch.finfo(norms.dtype).tiny)
    if floor is None:
        mean = norms.mean()
        norms = torch.where(norms < _ZERO * mean, mean, norms)
    return norms.clamp_min(floor or torch.finfo(norms.dtype).tiny)
