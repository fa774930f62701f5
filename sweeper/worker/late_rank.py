"""Finds the rank that the others wait for. Its own time does not show it, as all end together.

If a late rank starts one call's time ahead of the others, their call becomes short.
"""

import time
from collections.abc import Callable, Sequence

from sweeper.worker.ranks import Ranks

_SHORTEST_US = 1000  # the ranks' starts cannot be placed more finely
_WAITING = 0.5  # of the slowest rank's time: a rank that takes less is not waiting for it
_RELIEVED = 0.5  # of their time: what is left for the others, if the late rank is ahead
_CONFIRMATIONS = 3


def find(call: Callable[[], object], by_rank_us: Sequence[float], ranks: Ranks) -> str | None:
    """The warning that names it. `call` returns when the device is done."""
    call_us = max(by_rank_us)
    if ranks.world_size == 1 or min(by_rank_us) < max(_WAITING * call_us, _SHORTEST_US):
        return None

    def others_us(ahead: range) -> float:
        ranks.gather_numbers(0)
        if ranks.rank not in ahead:
            time.sleep(call_us / 1e6)
        start = time.perf_counter()
        call()
        return ranks.slowest(0 if ranks.rank in ahead else time.perf_counter() - start) * 1e6

    def relieves(ahead: range) -> bool:
        return any(others_us(ahead) < _RELIEVED * call_us for _ in range(2))

    suspects = range(ranks.world_size)
    while len(suspects) > 1:
        halves = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
        if len(guilty := [half for half in halves if relieves(half)]) != 1:
            return None
        (suspects,) = guilty
    if not all(relieves(suspects) for _ in range(_CONFIRMATIONS)):
        return None
    return f"rank {suspects[0]} is late: the others spend most of each call waiting for it"
