"""The process group's own collectives: NCCL or RCCL on GPUs, gloo on a CPU."""

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor

from sweeper import Unsupported
from sweeper.scenarios.communication.ops import add_norm, all_gather_single, reduce_scatter_single
from sweeper.scenarios.communication.problems import CollectiveProblem, NormProblem


def allreduce(problem: CollectiveProblem) -> Callable[[], Tensor]:
    def run() -> Tensor:
        dist.all_reduce(problem.x, group=problem.group)
        return problem.x

    return run


def all_gather(problem: CollectiveProblem) -> Callable[[], Tensor]:
    out = problem.x.new_empty(problem.x.numel() * problem.group.size())

    def run() -> Tensor:
        all_gather_single(out, problem.x, group=problem.group)
        return out

    return run


def reduce_scatter(problem: CollectiveProblem) -> Callable[[], Tensor]:
    out = problem.x.new_empty(problem.x.numel() // problem.group.size())

    def run() -> Tensor:
        reduce_scatter_single(out, problem.x, group=problem.group)
        return out

    return run


def all_to_all(problem: CollectiveProblem) -> Callable[[], Tensor]:
    out = torch.empty_like(problem.x)

    def run() -> Tensor:
        dist.all_to_all_single(out, problem.x, group=problem.group)
        return out

    return run


def broadcast(problem: CollectiveProblem) -> Callable[[], Tensor]:
    def run() -> Tensor:
        dist.broadcast(problem.x, group=problem.group, group_src=0)
        return problem.x

    return run


def sendrecv(problem: CollectiveProblem) -> Callable[[], Tensor]:
    group, rank, ranks = problem.group, problem.group.rank(), problem.group.size()
    if ranks == 1:
        raise Unsupported("one rank has nobody to send to")
    out = torch.empty_like(problem.x)
    transfers = [
        dist.P2POp(dist.isend, problem.x, group=group, group_peer=(rank + 1) % ranks),
        dist.P2POp(dist.irecv, out, group=group, group_peer=(rank - 1) % ranks),
    ]

    def run() -> Tensor:
        for request in dist.batch_isend_irecv(transfers):
            request.wait()
        return out

    return run


def split(problem: NormProblem) -> Callable[[], tuple[Tensor, Tensor]]:
    """All-reduce, add and norm, one after another."""
    reduce = allreduce(problem)
    return lambda: add_norm(reduce(), problem.residual, problem)
