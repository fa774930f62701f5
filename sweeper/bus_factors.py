"""busbw over algbw for each collective on n ranks, as nccl-tests defines it."""

from collections.abc import Callable

_BY_SHARES = ("all_gather", "reduce_scatter", "all_to_all", "gather", "scatter")
FACTORS: dict[str, Callable[[int], float]] = {
    "allreduce": lambda n: 2 * (n - 1) / n,  # a reduce-scatter, and then an all-gather
    **dict.fromkeys(_BY_SHARES, lambda n: (n - 1) / n),  # a rank keeps one of its n shares
    **dict.fromkeys(("broadcast", "sendrecv", "reduce"), lambda _: 1.0),  # each byte moves once
}


def bus_factor(collective: str, ranks: int) -> float:
    return FACTORS[collective](ranks)
