"""Draws from a whole trace, in one pass and in memory that does not grow with it.

The generators are RandomStates, whose streams NumPy never changes: the lengths are part of an id.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from sweeper.config.trace.blocks import Block

Lengths = NDArray[np.int64]

_POOL = 2**16  # requests
_CANDIDATES = 1001  # batches, for each one that is taken
_CANDIDATE_REQUESTS = 2**20  # in all of them


class _Reservoir:
    """Independent draws, with replacement, from all the requests so far."""

    def __init__(self, random: np.random.RandomState) -> None:
        self.random, self.weight = random, 0.0
        self.requests = np.zeros((_POOL, 2), np.int64)

    def add(self, block: Block, weights: Lengths) -> None:
        """A draw is replaced with the chance that it would have fallen into this block."""
        ends = weights.cumsum(dtype=np.float64)
        self.weight += ends[-1]
        places = self.random.random_sample(_POOL) * self.weight
        replaced = places < ends[-1]
        self.requests[replaced] = block[ends.searchsorted(places[replaced], side="right")]


def pools(blocks: Iterable[Block], seed: int) -> tuple[Lengths, Lengths | None]:
    """The prompts of requests as they arrive, and the contexts of those that a server holds.

    A request is held for a step for each token of its output, so that is its weight. The contexts
    are None if no request has any output.
    """
    random = _generator(seed, 0)
    arriving, held = _Reservoir(random), _Reservoir(_generator(seed, 1))
    for block in blocks:
        arriving.add(block, np.ones(len(block), np.int64))
        if block.shape[1] > 1:
            held.add(block, block[:, 1])
    prompts, outputs = held.requests.T
    generated = 1 + (random.random_sample(_POOL) * outputs).astype(np.int64)
    return arriving.requests[:, 0], prompts + generated if held.weight else None


def batches(pool: Lengths, size: int, count: int, seed: int) -> list[list[int]]:
    """`count` batches, from light to heavy: each is the median of an equal share of many draws.

    Lengths have a heavy tail, so the median of a few plain draws would mostly show the seed.
    """
    each = min(_CANDIDATES, _CANDIDATE_REQUESTS // (count * size)) | 1
    drawn = pool[_generator(seed, 2, size).randint(len(pool), size=(count * each, size))]
    by_tokens = drawn.sum(axis=1).argsort(kind="stable")
    taken: list[list[int]] = drawn[by_tokens[each // 2 :: each]].tolist()
    return taken


def _generator(seed: int, *purpose: int) -> np.random.RandomState:
    return np.random.RandomState([*divmod(seed, 2**32), *purpose])
