"""Every pair of ranks exchanges a message, in rounds in which no rank has two peers."""

from collections.abc import Callable
from dataclasses import replace

import torch.distributed as dist

from sweeper import Expected, Param, Run, Scenario, Shape, Site, Unsupported, Work
from sweeper.scenarios.communication.messages import allocate, elements, fill, sum_of, true_size
from sweeper.scenarios.communication.problems import CollectiveProblem, PairProblem


def peers(rank: int, ranks: int) -> list[int | None]:
    """The rank's peer in each round of a round-robin tournament. An odd rank out has none."""
    rounds = ranks - 1 + ranks % 2
    found: list[int | None] = []
    for number in range(rounds):
        # Two ranks meet in the round that is half their sum. The one left over meets the last.
        if rank == rounds:
            found.append(number)
        elif rank == number:
            found.append(rounds if rounds < ranks else None)
        else:
            found.append((2 * number - rank) % rounds)
    return found


def work(shape: Shape) -> Work:
    size, ranks = shape["size"], shape.world_size
    # A message from each peer, as received and in the reference.
    return Work(message_bytes=size * len(peers(0, ranks)), bus_factor=1, memory=2 * ranks * size)


def drive(problem: CollectiveProblem, site: Site, prepare: Callable[[PairProblem], Run]) -> Run:
    if site.shape.world_size == 1:
        raise Unsupported("one rank has no links: use nproc=2 or more, or several nodes")
    # NCCL connects in a group's first call, which all ranks must therefore make.
    dist.all_reduce(problem.x.new_zeros(1), group=problem.group)
    order = peers(site.rank, site.shape.world_size)
    runs = {p: prepare(PairProblem(**vars(problem), peer=p)) for p in order if p is not None}
    return replace(
        next(iter(runs.values())),
        call=lambda: [run() for run in runs.values()],
        rounds=[(peer, _sit_out if peer is None else runs[peer].call) for peer in order],
        stages={},
    )


def _sit_out() -> None:
    pass


def reference(problem: CollectiveProblem, site: Site) -> list[Expected]:
    count = elements(site.shape)
    return [
        Expected(sum_of(site, [peer], count), name=f"the message from rank {peer}", exact=True)
        for peer in peers(site.rank, site.shape.world_size)
        if peer is not None
    ]


SCENARIO = Scenario(
    interface="links",
    params={"size": Param("bytes", "what each rank of a pair sends the other", required=True)},
    resolve=lambda shape: {"size": true_size(shape, shares=1)},
    work=work,
    allocate=allocate,
    fill=fill,
    reference=reference,
    drive=drive,
)
