"""A problem's tensors: copies of them, and proof that a call changed only what it had to."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from sweeper.contract import Scenario
from sweeper.worker.failure import PointFailed

_ROW = 1024  # words in a row of the checksum


def tensors(problem: Any) -> dict[str, Tensor]:
    if dataclasses.is_dataclass(problem):
        names = [field.name for field in dataclasses.fields(problem)]
    else:
        names = getattr(problem, "_fields", None) or list(vars(problem))
    return {name: value for name in names if isinstance(value := getattr(problem, name), Tensor)}


def with_tensors(problem: Any, replacements: Mapping[str, Tensor]) -> Any:
    if isinstance(problem, tuple):
        return problem._replace(**replacements)  # type: ignore[attr-defined]
    other = copy.copy(problem)
    for name, tensor in replacements.items():
        object.__setattr__(other, name, tensor)
    return other


def duplicate(problem: Any) -> Any:
    """The same problem in new memory, with the same strides and the same views of one buffer."""
    return with_tensors(problem, copy.deepcopy(tensors(problem)))


def checksum(tensor: Tensor) -> Tensor:
    """Stands for all the bytes under `tensor`, at a thousandth of their size.

    They are summed by rows and by columns, so values that merely change places show too.
    """
    raw = tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
    whole = len(raw) - len(raw) % (8 * _ROW)
    if not whole:
        return raw.clone()
    words = raw[:whole].view(torch.int64).view(-1, _ROW)
    return torch.cat([words.sum(0).view(torch.uint8), words.sum(1).view(torch.uint8), raw[whole:]])


class Snapshot:
    """The inputs before a call, held without a second copy of the large ones."""

    def __init__(self, scenario: Scenario[Any], problem: Any) -> None:
        self._problem = problem
        self._tensors = tensors(problem)
        self._saved = {name: self._tensors[name].clone() for name in scenario.overwrites}
        self._writes = [
            (write, write.values.clone(), self._tensors[write.name][write.index].clone())
            for write in (scenario.writes(problem) if scenario.writes else ())
        ]
        self._sums = {k: checksum(t) for k, t in self._tensors.items() if k not in self._saved}

    def restore_overwritten(self) -> None:
        for name, saved in self._saved.items():
            self._tensors[name].copy_(saved)

    def worked_in_place(self) -> bool:
        return any(not torch.equal(self._tensors[name], old) for name, old in self._saved.items())

    def original(self) -> Any:
        """The problem, with the inputs that a call may destroy as they were before it."""
        return with_tensors(self._problem, self._saved)

    def check_effects(self, *, must_write: bool) -> None:
        written = []
        for write, wanted, old in self._writes:
            tensor = self._tensors[write.name]
            written.append(tensor[write.index].clone())
            if must_write and not torch.equal(written[-1], wanted):
                raise PointFailed("wrong", f"the call did not store the new values in {write.name}")
            tensor[write.index] = old
        for name, before in self._sums.items():
            if not torch.equal(checksum(self._tensors[name]), before):
                raise PointFailed("wrong", f"the call changed values of {name} that it must leave")
        for (write, _, _), values in zip(self._writes, written, strict=True):
            self._tensors[write.name][write.index] = values
