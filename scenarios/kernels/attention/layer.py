"""The inputs of one attention call."""

from typing import NamedTuple

from torch import Tensor

from .cache import Cache
from .variant import Variant


class Layer(NamedTuple):
    """In MLA a request's tokens count as more heads, in `q` and in `new`."""

    q: Tensor  # [B,Sq,Hq,D] if the cache is dense, and otherwise [tokens,Hq,D]
    cache: Cache
    scale: float
    variant: Variant
    new: tuple[Tensor, Tensor] | None = None  # K and V [tokens,Hkv,D], to be stored first
    qv: Tensor | None = None  # MLA's query of the latent, [tokens,Hq,Dv], with the strides of q
    q_len: int = 1  # MLA's tokens of a request

    @property
    def group(self) -> int:
        return self.q.shape[-2] // self.cache.heads

    @property
    def most_keys(self) -> int:
        """That a query can see."""
        limits = self.cache.most_keys, self.variant.window, self.variant.chunk
        return min(keys for keys in limits if keys is not None)

    @property
    def is_local(self) -> bool:
        """Whether a window or a chunk can hide a key."""
        return self.most_keys < self.cache.most_keys
