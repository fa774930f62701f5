"""What a `plan_*` function returns."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from ..launch import Launch


@dataclass(frozen=True)
class Plan:
    """A call makes the launches, and returns `out`."""

    launches: Sequence[Launch]
    out: Tensor
    path: str  # which attention kernel runs
    scheduling: Sequence[Launch] = ()  # those that make its schedule
    lse: Tensor | None = None  # which a call also fills, if it was asked for

    def __call__(self) -> Tensor:
        for launch in self.launches:
            launch()
        return self.out

    def schedule(self) -> None:
        for launch in self.scheduling:
            launch()
