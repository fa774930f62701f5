"""How to keep a call's inputs out of the cache: by taking turns among copies, or by eviction."""

from dataclasses import dataclass

CACHES_FULL = 5  # what is read between two uses of one input, in sizes of the cache
MOST_COPIES = 32
_ROOM = MOST_COPIES * CACHES_FULL  # for all the copies, in sizes of the cache


@dataclass(frozen=True)
class Rotation:
    copies: int = 1
    evict_bytes: int = 0  # read before each round of the copies, where they are too few


def rotation(touched: int, cache: int, iterations: int | None, footprint: int = 0) -> Rotation:
    """For a call that touches `touched` bytes of its `footprint`: under a window, very few.

    A fixed `iterations` must be whole rounds.
    """
    wanted = -(-CACHES_FULL * cache // max(touched, 1))
    most = max(1, min(MOST_COPIES, _ROOM * cache // max(footprint, 1)))
    possible = [n for n in range(1, most + 1) if not iterations or iterations % n == 0]
    if enough := [n for n in possible if n >= wanted]:
        return Rotation(enough[0])
    return Rotation(possible[-1], CACHES_FULL * cache)
