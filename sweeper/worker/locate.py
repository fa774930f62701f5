"""Says where an output is wrong: its worst row, how many are off, and what those have in common."""

import math
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from sweeper.contract import Expected

_LISTED = 6  # values of a coordinate that are spelled out


def wrong_rows(output: Tensor, right: Expected, by_row: Tensor, allowed: float) -> list[str]:
    """`by_row` is the relative error of each row that `right` holds."""
    got, wanted = (t.reshape(len(by_row), -1) for t in (output[right.index], right.values))
    row = int(by_row.argmax())
    element = int((got[row].float() - wanted[row].float()).abs().argmax())
    values = f"{got[row, element].item():.4g}, expected {wanted[row, element].item():.4g}"
    worst = f"element {element} is {values}"
    if output.dim() > 1:
        places = _coordinates(output, right)
        noun = "rows" if got.numel() == output.numel() else "sampled rows"
        return [f"worst: {_place(places, row)}: {worst}", _pattern(places, by_row > allowed, noun)]
    return [f"worst: {worst}", *([] if allowed else [_elements(got[0] != wanted[0])])]


def not_finite(output: Tensor, right: Expected) -> list[str]:
    if output.dim() < 2:
        return [_elements(~output.flatten().isfinite())]
    off = ~(output.amin(-1).isfinite() & output.amax(-1).isfinite()).flatten()
    places = _coordinates(output, replace(right, index=()))
    return [f"first: {_place(places, int(off.byte().argmax()))}", _pattern(places, off, "rows")]


def _coordinates(output: Tensor, right: Expected) -> dict[str, Tensor]:
    """For each coordinate, its value in each of the compared rows."""
    leading, device = output.shape[:-1], output.device
    numbers = torch.arange(math.prod(leading), device=device).view(*leading, 1)
    compared = torch.atleast_1d(numbers.expand(output.shape)[right.index])[..., 0].flatten()  # type: ignore[no-untyped-call]
    if right.coordinates:
        named = right.coordinates.items()
        return {name: one.to(device).expand(leading).flatten()[compared] for name, one in named}
    names = [f"axis-{axis} position" for axis in range(len(leading))] if leading[1:] else ["row"]
    return dict(zip(names, torch.unravel_index(compared, leading), strict=True))


def _place(places: Mapping[str, Tensor], row: int) -> str:
    return ", ".join(f"{name} {int(values[row])}" for name, values in places.items())


def _elements(off: Tensor) -> str:
    first, last = int(off.byte().argmax()), len(off) - 1 - int(off.flip(0).byte().argmax())
    return f"{int(off.sum()):,} of {len(off):,} elements are off, from {first} to {last}"


def _pattern(places: Mapping[str, Tensor], off: Tensor, noun: str) -> str:
    """Such as "128 of 4,096 rows are off: all tokens from 64; head 5 only"."""
    count, traits = int(off.sum()), []
    if count == len(off):
        return f"all {count:,} {noun} are off" if count > 1 else "that is the only row"
    described = torch.ones_like(off)  # the rows that have all the traits so far
    for name, values in places.items():
        wrong, possible = values[off].unique(), values[described].unique()  # type: ignore[no-untyped-call]
        if len(wrong) < len(possible):
            traits.append(_trait(name, wrong.tolist(), possible.tolist()))
            described &= torch.isin(values, wrong)
    summary = f"{count:,} of {len(off):,} {noun} {'is' if count == 1 else 'are'} off"
    if not traits:
        return f"{summary}, with no pattern"
    return f"{summary}{':' if int(described.sum()) == count else ', among'} {'; '.join(traits)}"


def _trait(name: str, wrong: list[int], possible: list[int]) -> str:
    """Both lists are sorted."""
    first, last, count = wrong[0], wrong[-1], len(wrong)
    if count == 1:
        return f"{name} {first} only"
    if wrong == [value for value in possible if first <= value <= last]:
        to_the_end = last == possible[-1]
        return f"all {name}s from {first}" if to_the_end else f"{name}s {first} to {last}"
    if count <= _LISTED:
        return f"{name}s {', '.join(map(str, wrong))}"
    if wrong == list(range(first, last + 1, step := wrong[1] - first)):
        return f"{name}s {first} to {last} in steps of {step}"
    return f"{count:,} {name}s between {first} and {last}"
