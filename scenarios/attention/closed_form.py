"""Values for which attention has a closed form, so that every row of any prompt can be checked.

A query gives one score to the keys that it picks, and a far lower one to the rest. So its output is
the mean of the picked values. Those are differences, `V[j] = c[j+1] - c[j]`, of random vectors of
+32 and -32, with `c[0] = 0`. The mean of keys `a` to `b - 1` is then `(c[b] - c[a]) / (b - a)`.
Partial sums stay small and exact, while one lost key changes a row by more than its whole size.

Scores come from the first few elements of q and k, and the others are zero.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from sweeper import Site

from .rows import Rows

SIZE = 32.0
LARGE_SCORE = 120.0  # exp(120) overflows in fp32, and exp(-120) is zero
_PICKED_SCORE = 40.0
_VECTORS = 509  # that the c are drawn from


class EqualScores:
    """Every query picks all the keys that it sees.

    Index tensors end in an axis of 1, which becomes the heads' axis.
    """

    chains = 1  # sequences c in each request and KV head; a key belongs to one of them

    def __init__(self, site: Site, kv_lens: Sequence[int]) -> None:
        shape, device = site.shape, site.device
        generator = site.generator("closed form", rank=0)  # ranks may share a sequence
        self.site, self.longest = site, max(kv_lens)
        self._kv_lens = torch.tensor(kv_lens, device=device)
        size = (_VECTORS, shape.head_dim)
        bits = torch.randint(2, size, generator=generator, device=device, dtype=site.dtype)
        self._vectors = pad(SIZE * (2 * bits - 1), (0, 0, 0, 1))  # the last is c[0]
        self._noise = torch.randint(2**31, (self.longest + 2,), generator=generator, device=device)
        self._choices = (1 + self._noise % (_VECTORS - 1)).cumsum(0)  # no two neighbours alike
        self._q_head = torch.arange(shape.q_heads, device=device)
        self._kv_head = torch.arange(shape.kv_heads, device=device)

    def k(self, request: Tensor, position: Tensor) -> Tensor:
        """[...,1,D]: all KV heads have the same."""
        marks = torch.broadcast_tensors(*self._marks(request, position), request, position)[:-2]  # type: ignore[no-untyped-call]
        return self._padded(SIZE * torch.stack(marks, dim=-1))

    def v(self, request: Tensor, position: Tensor) -> Tensor:
        start, chain = position // self.chains, self._chain(request, position)
        return self._sum(request, self._kv_head, chain, start, start + 1)

    def q(self, rows: Rows) -> Tensor:
        scores = torch.broadcast_tensors(*self._scores(rows), rows.token, self._q_head)[:-2]  # type: ignore[no-untyped-call]
        return self._padded(torch.stack(scores, dim=-1) * (self.site.shape.head_dim**0.5 / SIZE))

    def output(self, rows: Rows) -> Tensor:
        chain, start, stop = self._picked(rows)
        kv_head = self._q_head // (len(self._q_head) // len(self._kv_head))
        total = self._sum(rows.request, kv_head, chain, start, stop)
        return total / (stop - start)[..., None].float()

    def _marks(self, request: Tensor, position: Tensor) -> list[Tensor]:
        """For each leading element of a key, whether it is set."""
        return [position >= 0]

    def _scores(self, rows: Rows) -> list[Tensor]:
        """What each of those marks adds to a score."""
        return [(self._noise[rows.token] + self._q_head) % 5 - 2.0]

    def _chain(self, request: Tensor, position: Tensor) -> Tensor | int:
        return 0

    def _picked(self, rows: Rows) -> tuple[Tensor | int, Tensor, Tensor]:
        """The chain, and the start and end of the picked keys among those of that chain."""
        return 0, torch.zeros_like(rows.visible), rows.visible

    def _sum(
        self, request: Tensor, kv_head: Tensor, chain: Tensor | int, start: Tensor, stop: Tensor
    ) -> Tensor:
        shift = (request * len(self._kv_head) + kv_head) * self.chains + chain

        def c(at: Tensor) -> Tensor:
            choice = torch.where(at > 0, (self._choices[at] + shift) % _VECTORS, _VECTORS)
            return embedding(choice, self._vectors)

        return c(stop).sub_(c(start))

    def _padded(self, leading: Tensor) -> Tensor:
        return pad(leading.to(self.site.dtype), (0, self.site.shape.head_dim - leading.shape[-1]))


class LargeScores(EqualScores):
    """The heads take four parts in turn.

    All scores are +120; all are -120; an early key scores 120 over the rest; a late one does.
    """

    PARTS = 4

    def __init__(self, site: Site, kv_lens: Sequence[int], first_part: int) -> None:
        super().__init__(site, kv_lens)
        self._part = (first_part + self._q_head) % self.PARTS

    def _marks(self, request: Tensor, position: Tensor) -> list[Tensor]:
        return [position >= 0, *(position == spike for spike in self._spikes(request))]

    def _scores(self, rows: Rows) -> list[Tensor]:
        plus, minus, early, late = (LARGE_SCORE * (self._part == n) for n in range(self.PARTS))
        return [plus - minus, early, late]

    def _picked(self, rows: Rows) -> tuple[Tensor | int, Tensor, Tensor]:
        spike = torch.where(self._part == 2, *self._spikes(rows.request))
        stands_out = (self._part >= 2) & (spike < rows.visible)
        return 0, spike * stands_out, torch.where(stands_out, spike + 1, rows.visible)

    def _spikes(self, request: Tensor) -> tuple[Tensor, Tensor]:
        keys = self._kv_lens[request]
        return keys // 16, keys - 1 - keys // 16


class PickedKeys(EqualScores):
    """Of each pair of keys, a random one belongs to each of two chains. A query picks a chain.

    Unlike equal scores, this needs each key's own K, and each row's own q.
    """

    chains = 2

    def _marks(self, request: Tensor, position: Tensor) -> list[Tensor]:
        return [self._chain(request, position) == chain for chain in range(self.chains)]

    def _scores(self, rows: Rows) -> list[Tensor]:
        picked = self._picked(rows)[0]
        return [_PICKED_SCORE * (picked == chain) for chain in range(self.chains)]

    def _chain(self, request: Tensor, position: Tensor) -> Tensor:
        return (self._noise[position // 2] // (1 + request) + position) % 2

    def _picked(self, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        some_key = self._noise[rows.token] // (1 + self._q_head) % rows.visible
        chain, last = self._chain(rows.request, some_key), rows.visible - 1
        has_unpaired = (rows.visible % 2 == 1) & (self._chain(rows.request, last) == chain)
        return chain, torch.zeros_like(rows.visible), rows.visible // 2 + has_unpaired
