"""The input sets of attention: closed_form.py's values, laid into each kind of problem."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from sweeper import Expected, InputSet, Shape, Site

from .chunks import chunks
from .closed_form import SIZE, EqualScores, LargeScores, PickedKeys
from .inputs import JUNK
from .paging import indptr, new_slots, pools, slots_of
from .problems import DenseProblem, PagedDecodeProblem, PagedProblem
from .rows import Rows, coordinates, dense_rows, paged_rows

P = TypeVar("P")
Values = Callable[[Site, Sequence[int]], EqualScores]

# Sound code rounds the outputs of its splits to 16 bits: XQA is off by 0.09 at 128k keys. A lost
# key or row scores 1 or more.
_TOLERANCES = {"bf16": 0.25, "fp16": 0.25, "fp32": 0.005}
_MARKS = 3  # the elements of a head that the scores need


@dataclass(frozen=True)
class Layout(Generic[P]):
    """Where a problem holds its queries, which are its attribute `q`, and its keys."""

    kv_lens: Callable[[P, Site], Sequence[int]]
    rows: Callable[[P, Site], Rows]
    write_kv: Callable[[P, EqualScores], None]

    def input_sets(self, shape: Shape) -> list[InputSet[P]]:
        made = [
            self._set(
                shape, "equal scores", EqualScores, "that a key or a row is lost, or counted twice"
            )
        ]
        if shape.head_dim < _MARKS:
            return made
        for part in range(0, LargeScores.PARTS, shape.q_heads):
            values = partial(LargeScores, first_part=part)
            fault = "a softmax with no running maximum, a fixed one, or each tile's own"
            made.append(self._set(shape, "large scores", values, fault))
        fault = "that a row reads another's q, or a key another's k"
        return [*made, self._set(shape, "keys picked by score", PickedKeys, fault)]

    def _set(self, shape: Shape, name: str, values: Values, suggests: str) -> InputSet[P]:
        fill, reference = partial(self._fill, values), partial(self._reference, values)
        tolerance = _TOLERANCES[shape.dtype]
        return InputSet(name, fill, reference=reference, suggests=suggests, tolerance=tolerance)

    def _fill(self, of: Values, problem: Any, site: Site) -> None:
        values = of(site, self.kv_lens(problem, site))
        self.write_kv(problem, values)
        _write_rows(problem.q, values.q, self.rows(problem, site))

    def _reference(self, of: Values, problem: Any, site: Site) -> Expected:
        values, rows = of(site, self.kv_lens(problem, site)), self.rows(problem, site)
        # In the point's dtype, as it is as large as q.
        output = torch.empty(problem.q.shape, dtype=site.dtype, device=site.device)
        _write_rows(output, values.output, rows)
        return Expected(output, coordinates=coordinates(rows, output), floor=SIZE / values.longest)


def write_dense_kv(k: Tensor, v: Tensor, values: EqualScores, first_position: int = 0) -> None:
    request = torch.arange(len(k), device=k.device)[:, None, None]
    for part in chunks(k.shape[1], k[:, 0].numel(), k.device):
        position = first_position + torch.arange(part.start, part.stop, device=k.device)[:, None]
        k[:, part], v[:, part] = values.k(request, position), values.v(request, position)


def _write_paged_kv(problem: PagedProblem, values: EqualScores) -> None:
    """The unused slots keep their junk."""
    starts, (k_pool, v_pool) = indptr(problem.kv_lens), pools(problem)
    for part in chunks(sum(values.site.shape["kv_lens"]), k_pool[0].numel(), k_pool.device):
        keys = torch.arange(part.start, part.stop, device=k_pool.device)
        request = torch.searchsorted(starts[1:], keys, right=True)
        position = keys - starts[request]
        slots, at = slots_of(problem, request, position), (request[:, None], position[:, None])
        k_pool[slots], v_pool[slots] = values.k(*at), values.v(*at)
    if isinstance(problem, PagedDecodeProblem):
        slots = new_slots(problem)
        for new, pool in (problem.new_k, k_pool), (problem.new_v, v_pool):
            new.copy_(pool[slots])
            pool.index_fill_(0, slots, JUNK)


def _write_rows(target: Tensor, of: Callable[[Rows], Tensor], rows: Rows) -> None:
    target = target if target.dim() == 4 else target[None]
    for part in chunks(target.shape[1], target[:, 0].numel(), target.device):
        target[:, part] = of(rows.part(part))


DENSE = Layout[DenseProblem](
    kv_lens=lambda problem, site: [problem.k.shape[1]] * len(problem.k),
    rows=lambda problem, site: dense_rows(problem),
    write_kv=lambda problem, values: write_dense_kv(problem.k, problem.v, values),
)
PAGED = Layout[Any](
    kv_lens=lambda problem, site: site.shape["kv_lens"],
    rows=lambda problem, site: paged_rows(problem),
    write_kv=_write_paged_kv,
)
