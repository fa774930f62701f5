"""How a layer departs from plain attention. The inputs, the reference and the work all follow it.

In order: `s = scale * q.k`; the soft cap; the mask; the softmax, with the sinks; times V.
"""

from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from sweeper import Shape

Positions = TypeVar("Positions", int, Tensor)


@dataclass(frozen=True, kw_only=True)
class Variant:
    """A window or a chunk implies a causal mask. With both, a key must lie within both."""

    window: int | None = None  # a query sees this many keys, its own included
    chunk: int | None = None  # a query sees the keys since the last multiple of this
    softcap: float | None = None  # a score becomes `softcap * tanh(score / softcap)`
    scale: float = 0.0  # on q.k; a problem that is given none takes D ** -0.5
    # fp32 [Hq]: for each head, one more logit in the softmax. It is not scaled, and has no V.
    sinks: Tensor | None = None
    k_scale: float = 1.0  # K is `k_cache * k_scale`; 1 unless the cache is fp8
    v_scale: float = 1.0

    @classmethod
    def of(cls, shape: Shape) -> "Variant":
        """Without what `allocate` adds: the sinks, and the scales of the cache."""
        given = shape.params.get  # a scenario need not have these parameters
        scale = given("scale") or shape.head_dim**-0.5
        return Variant(
            window=given("window"), chunk=given("chunk"), softcap=given("softcap"), scale=scale
        )

    @property
    def is_local(self) -> bool:
        """Whether early keys are hidden from late queries."""
        return bool(self.window or self.chunk)

    def first_key(self, position: Positions) -> Positions:
        """The first key that a query at `position` sees."""
        first = position - position % self.chunk if self.chunk else position * 0
        if self.window:
            later = position - self.window + 1 - first
            first = first + later * (later > 0)
        return first

    def hides(self, key: Tensor, position: Tensor) -> Tensor:
        """Whether a causal query at `position` cannot see `key`. The two broadcast together."""
        return (key > position) | (key < self.first_key(position))

    def most_keys(self, keys: int) -> int:
        """The most that one query can see of so many."""
        return min(keys, self.window or keys, self.chunk or keys)

    def keys_seen(self, queries: int, keys: int) -> int:
        """How many of a request's keys some query sees. They are its last ones."""
        return keys - self.first_key(keys - queries) if self.is_local else keys

    def capped(self, scores: Tensor) -> Tensor:
        return self.softcap * torch.tanh(scores / self.softcap) if self.softcap else scores


def variant_of(problem: Variant) -> dict[str, Any]:
    """The keywords that give another problem the same variant."""
    return {name: getattr(problem, name) for name in Variant.__dataclass_fields__}
