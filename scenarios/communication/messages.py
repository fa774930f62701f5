"""The plain collectives' common part: one `size`, and messages of small integers."""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor

from sweeper import ConfigError, Expected, Param, Scenario, Shape, Site, Work, bus_factor
from sweeper.scenarios.communication.problems import CollectiveProblem, groups
from sweeper.scenarios.communication.tiling import PERIOD, tile

EXACT_UP_TO = 256  # bf16 holds every integer up to here
SHARE_ALIGNMENT = 16  # bytes


def elements(shape: Shape) -> int:
    """How many elements `size` is."""
    return int(shape["size"]) // shape.element_size


def share(shape: Shape) -> int:
    """How many elements one rank's share of `size` is."""
    return elements(shape) // shape.world_size


def sum_of(site: Site, ranks: Iterable[int], count: int, start: int = 0) -> Tensor:
    """`count` elements, from `start` on, of the sum of these ranks' `x`."""
    block = torch.stack([_integers(site, rank) for rank in ranks]).sum(0)
    return tile(torch.empty(count, dtype=site.dtype, device=site.device), block, start)


def collective(
    interface: str,
    *,
    size: str,
    result: Callable[[Site], Tensor],
    sent: Callable[[Shape], int] = elements,
    in_shares: bool = False,
) -> Scenario[CollectiveProblem]:
    """The scenario of a collective whose `x` has `sent` elements, and that must give `result`.

    `size` says what that parameter measures, and `in_shares` is for a message that is cut into
    one equal share for each rank.
    """

    def work(shape: Shape) -> Work:
        factor = bus_factor(interface, shape.world_size)
        return Work(message_bytes=shape["size"], bus_factor=factor, memory=2 * shape["size"])

    return Scenario(
        interface=interface,
        params={"size": Param("bytes", size, required=True)},
        resolve=lambda shape: {"size": true_size(shape, shape.world_size if in_shares else 1)},
        work=work,
        allocate=partial(allocate, sent=sent),
        fill=fill,
        reference=lambda _, site: Expected(result(site), exact=True),
        overwrites=("x",),
    )


def true_size(shape: Shape, shares: int) -> int:
    """`size`; where that gives no equal shares, each is rounded down as nccl-tests does it."""
    size, element = int(shape["size"]), shape.element_size
    if size % element:
        raise ConfigError(
            f"size={size} is no whole number of {shape.dtype} elements: "
            f"use a multiple of {element} bytes."
        )
    if size % (shares * element) == 0:
        return size
    step = shares * SHARE_ALIGNMENT
    if size < step:
        raise ConfigError(
            f"size={size} is too small to share among {shares} ranks: "
            f"use a multiple of {shares * element} bytes, or at least {step}."
        )
    return size - size % step


def allocate(site: Site, sent: Callable[[Shape], int] = elements) -> CollectiveProblem:
    x = torch.empty(sent(site.shape), dtype=site.dtype, device=site.device)
    return CollectiveProblem(x, *groups(site), site.max_bytes)


def fill(problem: CollectiveProblem, site: Site) -> None:
    tile(problem.x, _integers(site, site.rank))


def _integers(site: Site, rank: int) -> Tensor:
    """One period of a rank's `x`. Its sum over the ranks is positive, and exact in any order."""
    # With very many ranks the sum would not be exact, so only some are nonzero at each place.
    turns = -(-site.shape.world_size // (EXACT_UP_TO // 2))
    largest = EXACT_UP_TO // -(-site.shape.world_size // turns)
    generator = site.generator("x", rank)
    values = torch.randint(1, largest + 1, (PERIOD,), generator=generator, device=site.device)
    block = torch.zeros_like(values)
    block[rank % turns :: turns] = values[rank % turns :: turns]
    return block
