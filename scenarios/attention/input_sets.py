"""The input sets of attention: closed_form.py's values, laid into each kind of problem."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from sweeper import Expected, InputSet, Shape, Site

from .cache_values import take_out_new_tokens, write_k, write_v
from .chunks import chunks
from .closed_form import MARKS, SIZE, EqualScores, LargeScores, PickedKeys, ScoresPastTheCap
from .paging import indptr, slots_of
from .problems import DenseProblem, PagedPrefillProblem, PagedProblem, Problem
from .rows import Rows, batched, coordinates, dense_rows, paged_rows

P = TypeVar("P", bound=Problem)
Values = Callable[[Problem, Site, Sequence[int]], EqualScores]

LARGE_SCORES, PAST_THE_CAP = "large scores", "scores past the cap"

# Sound code rounds the outputs of its splits to 16 bits: XQA is off by 0.09 at 128k keys. A lost
# key or row scores 1 or more.
_TOLERANCES = {"bf16": 0.25, "fp16": 0.25, "fp32": 0.005}


@dataclass(frozen=True)
class Layout(Generic[P]):
    """Where a problem holds its rows and its keys."""

    kv_lens: Callable[[P, Site], Sequence[int]]
    rows: Callable[[P, Site], Rows]
    write_kv: Callable[[P, EqualScores], None]

    def input_sets(self, shape: Shape) -> list[InputSet[P]]:
        fault = "that a key or a row is lost, or counted twice"
        if shape.params.get("window") or shape.params.get("chunk"):
            fault += ", or that the mask is off at its early edge"
        made = [self._set(shape, "equal scores", EqualScores, fault)]
        if shape.head_dim < MARKS:
            return made
        for part in range(0, LargeScores.PARTS, shape.q_heads):
            values = partial(LargeScores, first_part=part)
            fault = "a softmax with no running maximum, a fixed one, or each tile's own"
            made.append(self._set(shape, LARGE_SCORES, values, fault))
        fault = "that a row reads another's q, or a key another's k"
        made.append(self._set(shape, "keys picked by score", PickedKeys, fault))
        if shape.params.get("softcap"):
            fault = "that the soft cap is left out, has another value, or comes before the scale"
            made.append(self._set(shape, PAST_THE_CAP, ScoresPastTheCap, fault))
        return made

    def _set(self, shape: Shape, name: str, values: Values, suggests: str) -> InputSet[P]:
        fill, reference = partial(self._fill, values), partial(self._reference, values)
        tolerance = _TOLERANCES[shape.dtype]
        return InputSet(name, fill, reference=reference, suggests=suggests, tolerance=tolerance)

    def _fill(self, of: Values, problem: P, site: Site) -> None:
        values = of(problem, site, self.kv_lens(problem, site))
        self.write_kv(problem, values)
        _write_rows(problem.q, values.q, self.rows(problem, site))
        if problem.sinks is not None:
            problem.sinks.copy_(values.sinks())

    def _reference(self, of: Values, problem: P, site: Site) -> Expected:
        values, rows = of(problem, site, self.kv_lens(problem, site)), self.rows(problem, site)
        output = problem.q.new_empty(problem.out_shape)  # in the point's dtype, as it is large
        _write_rows(output, values.output, rows)
        floor = SIZE / values.most_keys
        return Expected(output, coordinates=coordinates(rows, output), floor=floor)


def write_dense_kv(k: Tensor, v: Tensor, values: EqualScores, first_position: int = 0) -> None:
    request = torch.arange(len(k), device=k.device)[:, None, None]
    for part in chunks(k.shape[1], k[:, 0].numel(), k.device):
        position = first_position + torch.arange(part.start, part.stop, device=k.device)[:, None]
        k[:, part], v[:, part] = values.k(request, position), values.v(request, position)


def _write_paged_kv(problem: PagedProblem, values: EqualScores) -> None:
    """The unused slots keep their junk. V comes last, since in MLA it is a part of K."""
    starts, device = indptr(problem.kv_lens), problem.q.device
    width = problem.kv_heads * max(problem.q.shape[-1], problem.v_head_dim)
    for part in chunks(sum(values.site.shape["kv_lens"]), width, device):
        keys = torch.arange(part.start, part.stop, device=device)
        request = torch.searchsorted(starts[1:], keys, right=True)
        position = keys - starts[request]
        slots, at = slots_of(problem, request, position), (request[:, None], position[:, None])
        write_k(problem, slots, values.k(*at))
        write_v(problem, slots, values.v(*at))
    if not isinstance(problem, PagedPrefillProblem):
        take_out_new_tokens(problem)


def _write_rows(target: Tensor, of: Callable[[Rows], Tensor], rows: Rows) -> None:
    target = batched(target)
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
