"""Which request and token each query row belongs to, and how many keys it sees."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .problems import DenseProblem, PagedDecodeProblem, PagedProblem


@dataclass(frozen=True)
class Rows:
    """The tensors broadcast together, to [B,S]. Packed tokens have B = 1."""

    request: Tensor
    token: Tensor  # among the request's queries
    visible: Tensor

    def part(self, tokens: slice) -> "Rows":
        """Of these tokens, with one more axis for the heads."""
        whole = torch.broadcast_tensors(self.request, self.token, self.visible)  # type: ignore[no-untyped-call]
        return Rows(*(one[:, tokens, None] for one in whole))


def dense_rows(problem: DenseProblem) -> Rows:
    (batch, queries), keys, device = problem.q.shape[:2], problem.k.shape[1], problem.q.device
    token = torch.arange(queries, device=device)
    visible = token + (keys - queries + 1) if problem.causal else torch.full_like(token, keys)
    return Rows(torch.arange(batch, device=device)[:, None], token, visible)


def paged_rows(problem: PagedProblem) -> Rows:
    packed, kv_lens = torch.arange(len(problem.q), device=problem.q.device), problem.kv_lens.long()
    if isinstance(problem, PagedDecodeProblem):
        return Rows(packed[None], torch.zeros_like(packed), kv_lens)
    starts, ends = problem.q_indptr[:-1], problem.q_indptr[1:]
    request = torch.searchsorted(ends, packed, right=True)
    return Rows(request[None], packed - starts[request], packed + 1 + (kv_lens - ends)[request])


def coordinates(rows: Rows, output: Tensor) -> dict[str, Tensor]:
    """For `Expected`, so that a wrong row is named."""
    request = rows.request if output.dim() == 4 else rows.request[0]
    head = torch.arange(output.shape[-2], device=output.device)
    return {"request": request[..., None], "token": rows.token[:, None], "head": head}
