"""The process group's own collectives: NCCL or RCCL on GPUs, gloo on a CPU."""

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor

from sweeper import Run, Unsupported
from sweeper.scenarios.backends.graphs import eager_only
from sweeper.scenarios.communication.ops import add_norm, all_gather_single, reduce_scatter_single
from sweeper.scenarios.communication.problems import (
    CollectiveProblem,
    Dispatched,
    MoeProblem,
    NormProblem,
    PairProblem,
)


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
    rank, ranks = problem.group.rank(), problem.group.size()
    if ranks == 1:
        raise Unsupported("one rank has nobody to send to")
    return _send_and_receive(problem, (rank + 1) % ranks, (rank - 1) % ranks)


def exchange(problem: PairProblem) -> Callable[[], Tensor]:
    return _send_and_receive(problem, problem.peer, problem.peer)


def _send_and_receive(problem: CollectiveProblem, to: int, source: int) -> Callable[[], Tensor]:
    """On gloo a receive that came second could wait behind the send, and double the time."""
    out = torch.empty_like(problem.x)
    transfers = [
        dist.P2POp(dist.irecv, out, group=problem.group, group_peer=source),
        dist.P2POp(dist.isend, problem.x, group=problem.group, group_peer=to),
    ]

    def run() -> Tensor:
        for request in dist.batch_isend_irecv(transfers):
            request.wait()
        return out

    return run


def moe_all_to_all(p: MoeProblem) -> Run:
    """A token goes once to each rank that has any of its experts."""
    ranks, own = p.group.size(), p.local_experts

    def all_to_all(rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        out = rows.new_empty(sum(received), rows.shape[1])
        dist.all_to_all_single(out, rows, received, sent, group=p.group)
        return out

    def dispatch() -> Dispatched:
        goes = p.x.new_zeros(ranks, len(p.x), dtype=torch.bool)
        counts = goes.scatter_(0, p.expert_ranks[p.topk_idx].T, True).sum(1).repeat(2, 1)
        dist.all_to_all_single(counts[1], counts[0], group=p.group)
        sent, received = counts.tolist()
        token = goes.nonzero_static(size=sum(sent))[:, 1]
        x, experts, weights = (
            all_to_all(rows.index_select(0, token), sent, received)
            for rows in (p.x, p.topk_idx, p.topk_weights)
        )

        def combine(y: Tensor) -> Tensor:
            return torch.zeros_like(p.x).index_add_(0, token, all_to_all(y, received, sent))

        local = torch.where(p.expert_ranks[experts] == p.group.rank(), experts - own.start, -1)
        return Dispatched(x, combine, topk_idx=local, topk_weights=weights)

    return Run(dispatch, capture=eager_only("it waits for the counts"))


def split(problem: NormProblem) -> Callable[[], tuple[Tensor, Tensor]]:
    """All-reduce, add and norm, one after another."""
    reduce = allreduce(problem)
    return lambda: add_norm(reduce(), problem.residual, problem)
