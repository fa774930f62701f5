"""How tokens, heads and experts are divided among the ranks, with no padding."""

from collections import Counter
from dataclasses import dataclass
from math import gcd

from sweeper import ConfigError, Shape


@dataclass(frozen=True)
class Part:
    """In Ulysses: one rank's tokens before the exchange, and its heads after it."""

    tokens: range
    q_heads: range
    kv_heads: range  # those that its query heads read; neighbours may both hold one


def partition(shape: Shape) -> list[Part]:
    group = shape.q_heads // shape.kv_heads
    slices = (split(total, shape.world_size) for total in (shape["seq_len"], shape.q_heads))
    return [
        Part(tokens, heads, range(heads[0] // group, heads[-1] // group + 1))
        for tokens, heads in zip(*slices, strict=True)
    ]


def local_kv_heads(part: Part, shape: Shape) -> list[int]:
    """Indices into `part.kv_heads`, repeated no more than it takes to give groups of one size."""
    readers = Counter(head // (shape.q_heads // shape.kv_heads) for head in part.q_heads)
    group = gcd(*readers.values())
    return [index for index, count in enumerate(readers.values()) for _ in range(count // group)]


def split(total: int, ranks: int) -> list[range]:
    """The first ranks take one more, where it does not divide."""
    each, extra = divmod(total, ranks)
    starts = [rank * each + min(rank, extra) for rank in range(ranks + 1)]
    return [range(starts[rank], starts[rank + 1]) for rank in range(ranks)]


def require_one_each(count: int, what: str, shape: Shape) -> None:
    if count < shape.world_size:
        raise ConfigError(
            f"cannot share {count} {what} among {shape.world_size} ranks: "
            f"use nproc={count} or fewer."
        )
