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
from sweeper.worker.failure import PointFailed

_CHUNK = 2**24  # elements compared at once


def worst(errors: Sequence[Errors]) -> Errors:
    rel_error, tolerance, max_abs_error, cosine, fraction = zip(*map(astuple, errors), strict=True)
    return Errors(max(rel_error), max(tolerance), max(max_abs_error), min(cosine), min(fraction))


def judge(
    result: object, expected: Sequence[Expected], dtype: torch.dtype, tolerance: float | None
) -> Errors:
    """The errors of `result`, or PointFailed. `tolerance` None is the dtype's own."""
    outputs: list[Any] = list(result) if isinstance(result, tuple | list) else [result]
    if len(outputs) != len(expected):
        names = ", ".join(one.name for one in expected)
        raise PointFailed("wrong", f"it returned {len(outputs)} values in place of: {names}")
    measured, faults = [], []
    for output, right in zip(outputs, expected, strict=True):
        _check_form(output, right, right.dtype or dtype)
        allowed = tolerance or (0.0 if right.exact else DTYPES[dtype_name(dtype)].tolerance)
        measured.append(errors := _measure(output, right, allowed))
        if not allowed and errors.max_abs_error:
            faults.append(f"{right.name} must be exact, and is off by {errors.max_abs_error:.3g}")
        elif not errors.rel_error <= allowed:
            off = f"{right.name} is off by {errors.rel_error:.3g} in its worst row"
            faults.append(f"{off}, and the tolerance is {allowed:g}")
    if faults:
        raise PointFailed("wrong", "; ".join(faults), worst(measured))
    return worst(measured)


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
    # The extremes show a NaN or an infinity, with no mask as large as the output.
    if output.numel() and not torch.stack([output.amin(), output.amax()]).isfinite().all():
        raise PointFailed("wrong", f"{right.name} holds NaN or infinity")


def _measure(output: Tensor, right: Expected, tolerance: float) -> Errors:
    got, wanted = torch.atleast_2d(output.detach()[right.index], right.values)  # type: ignore[no-untyped-call]
    fraction = got.numel() / output.numel() if output.numel() else 1.0
    if not got.numel() or (right.exact and torch.equal(got, wanted.to(got.dtype))):
        return Errors(0.0, tolerance, 0.0, 1.0, fraction)
    width = wanted.shape[-1]
    precise = torch.promote_types(wanted.dtype, torch.float32)
    step = max(_CHUNK // width, 1)
    parts = []
    for a, b in zip(*(t.reshape(-1, width).split(step) for t in (got, wanted)), strict=True):
        a, b = a.to(precise), b.to(precise)  # [rows, width]
        apart, a_size, b_size = a - b, a.norm(dim=1), b.norm(dim=1)
        relative = apart.norm(dim=1) / b_size.clamp_min(torch.finfo(precise).tiny)
        squares = (a_size.square().sum(), b_size.square().sum())
        parts.append(torch.stack([relative.max(), apart.abs().max(), (a * b).sum(), *squares]))
    table = torch.stack(parts).cpu().double()
    rel_error, max_abs_error = table[:, :2].amax(0).tolist()
    dot, a_squares, b_squares = table[:, 2:].sum(0).tolist()
    cosine = dot / math.sqrt(a_squares * b_squares) if a_squares * b_squares else 0.0
    return Errors(rel_error, tolerance, max_abs_error, min(cosine, 1.0), fraction)
