"""Which request and token each query row belongs to, and which keys it sees."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .paging import new_positions
from .problems import DenseProblem, PagedDecodeProblem, PagedPrefillProblem, PagedProblem
from .variant import Variant


@dataclass(frozen=True)
class Rows:
    """The tensors broadcast together, to [B,S]. Packed tokens have B = 1."""

    request: Tensor
    token: Tensor  # among the request's queries
    first: Tensor  # the keys that it sees run from `first` up to `last`
    last: Tensor

    @classmethod
    def of(cls, variant: Variant, request: Tensor, token: Tensor, last: Tensor) -> "Rows":
        return cls(request, token, variant.first_key(last), last)

    @property
    def visible(self) -> Tensor:
        return self.last - self.first + 1

    def part(self, tokens: slice) -> "Rows":
        """Of these tokens, with one more axis for the heads."""
        whole = torch.broadcast_tensors(self.request, self.token, self.first, self.last)  # type: ignore[no-untyped-call]
        return Rows(*(one[:, tokens, None] for one in whole))


def dense_rows(problem: DenseProblem) -> Rows:
    (batch, queries), keys, device = problem.q.shape[:2], problem.k.shape[1], problem.q.device
    token = torch.arange(queries, device=device)
    last = token + (keys - queries) if problem.causal else torch.full_like(token, keys - 1)
    return Rows.of(problem, torch.arange(batch, device=device)[:, None], token, last)


def paged_rows(problem: PagedProblem) -> Rows:
    index = torch.arange(len(problem.q), device=problem.q.device)
    if isinstance(problem, PagedPrefillProblem):
        starts, ends = problem.q_indptr[:-1], problem.q_indptr[1:]
        request = torch.searchsorted(ends, index, right=True)
        last = index + (problem.kv_lens - ends)[request]
        return Rows.of(problem, request[None], index - starts[request], last)
    if isinstance(problem, PagedDecodeProblem):
        return Rows.of(problem, index[None], torch.zeros_like(index), problem.kv_lens.long() - 1)
    token = torch.arange(problem.q.shape[1], device=problem.q.device)
    return Rows.of(problem, index[:, None], token, new_positions(problem))


def batched(x: Tensor) -> Tensor:
    """A view of q, or of an output, as [B,S,Hq,D]."""
    return x if x.dim() == 4 else x[None]


def coordinates(rows: Rows, output: Tensor) -> dict[str, Tensor]:
    """For `Expected`, so that a wrong row is named."""
    request = rows.request if output.dim() == 4 else rows.request[0]
    head = torch.arange(output.shape[-2], device=output.device)
    return {"request": request[..., None], "token": rows.token[:, None], "head": head}
