"""Stands in for what a model runs between two calls of one kernel: matrix products and norms.

They push the kernel's instructions out of the GPU's caches, which cold inputs alone do not. On an
H100 a large kernel then takes several microseconds longer, and a small one hardly any.
"""

from functools import cache

import torch
from torch.nn import functional

from sweeper.worker import memory
from sweeper.worker.ranks import Ranks

_HIDDEN = 4096
# The tokens of each product, and its weights in sizes of the cache. Each shape has its own kernel.
_PRODUCTS = ((8, 0.9), (16, 0.6), (64, 0.4), (128, 0.1))


class OtherLayers:
    def __init__(self, ranks: Ranks) -> None:
        def matrix(rows: int) -> torch.Tensor:
            return torch.zeros(rows, _HIDDEN, dtype=torch.float16, device=ranks.device)

        rows = memory.cache_size(ranks) / (2 * _HIDDEN)
        self._products = [
            (matrix(tokens), matrix(64 * max(round(share * rows / 64), 1)))
            for tokens, share in _PRODUCTS
        ]

    def launch(self) -> None:
        """Attention is followed by its output projection, and follows an elementwise kernel."""
        y = functional.linear(*self._products[0])
        for x, weight in self._products[1:]:
            y = functional.linear(functional.rms_norm(x, [_HIDDEN]), weight)
        functional.silu(y).mul_(y)


other_layers_of = cache(OtherLayers)
