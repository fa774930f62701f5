"""All-reduces made of the process group's other collectives, and so at home on any machine."""

from collections.abc import Callable

import torch
from torch import Tensor

from sweeper import Unsupported
from sweeper.scenarios.communication.ops import add_norm, all_gather_single, reduce_scatter_single
from sweeper.scenarios.communication.problems import CollectiveProblem, NormProblem


def gather_sum(problem: CollectiveProblem) -> Callable[[], Tensor]:
    x, ranks = problem.x, problem.group.size()
    gathered, out = x.new_empty(ranks, len(x)), torch.empty_like(x)

    def run() -> Tensor:
        all_gather_single(gathered.view(-1), x, group=problem.group)
        return torch.sum(gathered, dim=0, out=out)

    return run


def scatter_gather(problem: CollectiveProblem) -> Callable[[], Tensor]:
    scatter, gather = _scatter(problem), _gather(problem)
    return lambda: gather(scatter())


def scatter_norm(problem: NormProblem) -> Callable[[], tuple[Tensor, Tensor]]:
    """Each rank adds and normalises only its share of the tokens, and both outputs are gathered."""
    if not problem.same_residual:
        raise Unsupported("needs the same residual on all ranks")
    scatter, gather_normed, gather_residual = _scatter(problem), _gather(problem), _gather(problem)
    rows = _share(problem)
    share = problem.residual[problem.group.rank() * rows :][:rows]
    residual = share if len(share) == rows else torch.zeros_like(problem.residual[:rows])

    def run() -> tuple[Tensor, Tensor]:
        if residual is not share:  # this share ends in padding
            residual[: len(share)].copy_(share)
        normed, residual_out = add_norm(scatter(), residual, problem)
        return gather_normed(normed), gather_residual(residual_out)

    return run


def _share(problem: CollectiveProblem) -> int:
    """How much of the first axis of `x` each rank gets, rounded up."""
    return -(-len(problem.x) // problem.group.size())


def _scatter(problem: CollectiveProblem) -> Callable[[], Tensor]:
    """This rank's share of the sum. An `x` that does not divide is copied into a padded buffer."""
    x, rows = problem.x, _share(problem) * problem.group.size()
    padded = x if len(x) == rows else x.new_zeros(rows, *x.shape[1:])
    share = torch.empty_like(x[: _share(problem)])

    def scatter() -> Tensor:
        if padded is not x:
            padded[: len(x)].copy_(x)
        reduce_scatter_single(share, padded, group=problem.group)
        return share

    return scatter


def _gather(problem: CollectiveProblem) -> Callable[[Tensor], Tensor]:
    """All ranks' shares, less the padding."""
    x = problem.x
    padded = x.new_empty(_share(problem) * problem.group.size(), *x.shape[1:])
    out = padded[: len(x)]

    def gather(share: Tensor) -> Tensor:
        all_gather_single(padded, share, group=problem.group)
        return out

    return gather
