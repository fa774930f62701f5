"""A problem's tensors: copies of them, and proof that a call changed only what it had to."""

import copy
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from sweeper.contract import Scenario
from sweeper.worker.failure import PointFailed

_ROW = 1024  # words in a row of the checksum
_SMALL = 2**20  # bytes that are quicker to copy than to sum


def tensors(problem: Any) -> dict[str, Tensor]:
    """Each tensor in `problem`, at any depth, by a name such as `q`, `cache.k` or `layers.0`."""
    return dict(_walk(problem, "", set()))


def with_tensors(problem: Any, replacements: Mapping[str, Tensor]) -> Any:
    """`problem` with other tensors under these names. Only what holds one of them is copied."""
    named = tensors(problem)
    return _rebuilt(problem, {id(named[name]): new for name, new in replacements.items()})


def _walk(holder: Any, prefix: str, seen: set[int]) -> Iterator[tuple[str, Tensor]]:
    seen.add(id(holder))
    for key, value in _members(holder).items():
        if isinstance(value, Tensor):
            yield f"{prefix}{key}", value
        elif id(value) not in seen:
            yield from _walk(value, f"{prefix}{key}.", seen)


def _rebuilt(holder: Any, made: dict[int, Any]) -> Any:
    if id(holder) not in made and (members := _members(holder)):
        made[id(holder)] = holder  # for a member that refers back to it
        new = {k: one for k, old in members.items() if (one := _rebuilt(old, made)) is not old}
        made[id(holder)] = _with_members(holder, new) if new else holder
    return made.get(id(holder), holder)


def _members(holder: Any) -> Mapping[Any, Any]:
    if isinstance(holder, Tensor | type | ModuleType):
        return {}
    if isinstance(holder, dict):
        return holder
    if isinstance(holder, tuple | list):
        return dict(zip(getattr(holder, "_fields", range(len(holder))), holder, strict=True))
    if dataclasses.is_dataclass(holder):
        return {field.name: getattr(holder, field.name) for field in dataclasses.fields(holder)}
    return getattr(holder, "__dict__", {})


def _with_members(holder: Any, new: Mapping[Any, Any]) -> Any:
    if isinstance(holder, tuple):
        return getattr(holder, "_make", tuple)({**_members(holder), **new}.values())
    other = copy.copy(holder)
    for key, value in new.items():
        if isinstance(other, dict | list):
            other[key] = value
        else:
            object.__setattr__(other, key, value)
    return other


def duplicate(problem: Any) -> Any:
    """The same problem in new memory, with the same strides and the same views of one buffer."""
    return with_tensors(problem, copy.deepcopy(tensors(problem)))


def zero(problem: Any, names: Sequence[str]) -> None:
    for name in names:
        tensors(problem)[name].detach().zero_()


@contextmanager
def not_requiring_grad(plain: Sequence[Tensor]) -> Iterator[None]:
    """Undoes a backend's `requires_grad_()` on any of `plain`, while the scenario works on them."""
    marked = [tensor.requires_grad_(False) for tensor in plain if tensor.requires_grad]
    try:
        yield
    finally:
        for tensor in marked:
            tensor.requires_grad_()


def bytes_under(tensor: Tensor) -> Tensor:
    """A view of its whole storage."""
    return tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


def checksum(tensor: Tensor) -> Tensor:
    """Stands for all the bytes under `tensor`, at a thousandth of their size if they are many.

    They are summed by rows and by columns, so values that merely change places show too.
    """
    raw = bytes_under(tensor)
    if len(raw) <= _SMALL:
        return raw.clone()
    whole = len(raw) - len(raw) % (8 * _ROW)
    words = raw[:whole].view(torch.int64).view(-1, _ROW)
    return torch.cat([words.sum(0).view(torch.uint8), words.sum(1).view(torch.uint8), raw[whole:]])


def checksums(problem: Any, but: Sequence[str]) -> dict[str, Tensor]:
    return {name: checksum(one) for name, one in tensors(problem).items() if name not in but}


def changed(problem: Any, before: Mapping[str, Tensor]) -> list[str]:
    """The names of the tensors that no longer have their checksums."""
    now = tensors(problem)
    return [name for name, old in before.items() if not torch.equal(checksum(now[name]), old)]


def _equal(a: Tensor, b: Tensor) -> bool:
    """`torch.equal` does not take fp8."""
    return a.shape == b.shape and bool((a == b).all())


class Snapshot:
    """The inputs before a call, held without a second copy of the large ones."""

    def __init__(self, scenario: Scenario[Any], problem: Any) -> None:
        self._problem = problem
        self._tensors = {name: tensor.detach() for name, tensor in tensors(problem).items()}
        self._saved = {name: self._tensors[name].clone() for name in scenario.overwrites}
        self._writes = [
            (write, write.values.detach().clone(), self._tensors[write.name][write.index].clone())
            for write in (scenario.writes(problem) if scenario.writes else ())
        ]
        self._sums = checksums(problem, but=scenario.overwrites)

    def restore_overwritten(self) -> None:
        for name, saved in self._saved.items():
            self._tensors[name].copy_(saved)

    def restore(self) -> None:
        """Undo all that a right call does to the inputs."""
        self.restore_overwritten()
        for write, _, old in self._writes:
            self._tensors[write.name][write.index] = old

    def worked_in_place(self) -> bool:
        return any(not _equal(self._tensors[name], old) for name, old in self._saved.items())

    def changed_since(self, earlier: "Snapshot") -> set[str]:
        """The tensors that were filled with other values, or that a call may destroy."""
        differing = (n for n, one in self._sums.items() if not torch.equal(one, earlier._sums[n]))
        return {*differing, *self._saved}

    def original(self) -> Any:
        """The problem, with the inputs that a call may destroy as they were before it."""
        return with_tensors(self._problem, self._saved)

    def check_effects(self, *, must_write: bool) -> None:
        written = []
        for write, wanted, old in self._writes:
            tensor = self._tensors[write.name]
            written.append(tensor[write.index].clone())
            if must_write and not _equal(written[-1], wanted):
                raise PointFailed("wrong", f"the call did not store the new values in {write.name}")
            tensor[write.index] = old
        if names := ", ".join(changed(self._problem, self._sums)):
            raise PointFailed("wrong", f"the call changed values of {names} that it must leave")
        for (write, _, _), values in zip(self._writes, written, strict=True):
            self._tensors[write.name][write.index] = values
