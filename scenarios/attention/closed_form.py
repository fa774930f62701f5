"""Values for which attention has a closed form, so that every row of any prompt can be checked.

A query gives one score to the keys that it picks, and a far lower one to the rest. So its output is
the mean of the picked values. Those are differences, `V[j] = c[j+1] - c[j]`, of random vectors of
+32 and -32, with `c[0] = 0`. The mean of keys `a` to `b - 1` is then `(c[b] - c[a]) / (b - a)`.
Partial sums stay small and exact, while one lost key changes a row by more than its whole size.

Scores come from the last few elements of q and k, and the others are zero. In MLA these lie in the
rotary part, which leaves the latent free to be V.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from sweeper import Site

from .problems import Problem
from .rows import Rows
from .steering import draw_sinks

SIZE = 32.0
MARKS = 3  # the elements of a head that the scores need
LARGE_SCORE = 120.0  # exp(120) overflows in fp32, and exp(-120) is zero
_NO_WEIGHT = 30.0  # a sink that lies so far under the scores
_SHIFTS = 509  # requests, heads and chains start at different places in one list of vectors

Keys = tuple[Tensor | int, Tensor, Tensor]  # a chain, and a start and an end among its keys


class EqualScores:
    """Every query picks all the keys that it sees.

    Index tensors end in an axis of 1, which becomes the heads' axis.
    """

    chains = 1  # sequences c in each request and KV head; a key belongs to one of them

    def __init__(self, problem: Problem, site: Site, kv_lens: Sequence[int]) -> None:
        device, longest = site.device, max(kv_lens)
        generator = site.generator("closed form", rank=0)  # ranks may share a sequence
        self.problem, self.site, self.most_keys = problem, site, problem.most_keys(longest)
        self._vectors = problem.q.new_empty(longest + _SHIFTS + 1, problem.v_head_dim)
        self._vectors.random_(2, generator=generator).mul_(2 * SIZE).sub_(SIZE)
        self._vectors[-1] = 0  # c[0]
        tokens = max(longest, *problem.q.shape[:-2])
        self._noise = torch.randint(2**31, (tokens + 2,), generator=generator, device=device)
        self._q_head = torch.arange(problem.q.shape[-2], device=device)
        self._kv_head = torch.arange(problem.kv_heads, device=device)

    def k(self, request: Tensor, position: Tensor) -> Tensor:
        """[...,1,D]: all KV heads have the same."""
        marks = torch.broadcast_tensors(*self._marks(request, position), request, position)[:-2]  # type: ignore[no-untyped-call]
        return self._padded(SIZE * torch.stack(marks, dim=-1))

    def v(self, request: Tensor, position: Tensor) -> Tensor:
        start, chain = position // self.chains, self._chain(request, position)
        return self._sum(request, self._kv_head, (chain, start, start + 1))

    def q(self, rows: Rows) -> Tensor:
        scores = torch.broadcast_tensors(*self._scores(rows), rows.token, self._q_head)[:-2]  # type: ignore[no-untyped-call]
        return self._padded(torch.stack(scores, dim=-1) / (self.problem.scale * SIZE))

    def sinks(self) -> Tensor:
        return draw_sinks(len(self._q_head), self.most_keys, 1.0, self.site)

    def output(self, rows: Rows) -> Tensor:
        total, count = self._total(rows, self._picked(rows))
        if self.problem.softcap:  # it brings the scores of the other keys within reach
            high, low = self.problem.capped(torch.tensor(self._levels())).tolist()
            weight = math.exp(low - high)
            total, count = (1 - weight) * total.float(), (1 - weight) * count
            for chain in range(self.chains):
                of_chain, in_chain = self._total(rows, self._seen(rows, chain))
                total, count = total + weight * of_chain.float(), count + weight * in_chain
        if self.problem.sinks is not None:
            count = count + self._sink_weights()
        return total / count[..., None]

    def _marks(self, request: Tensor, position: Tensor) -> list[Tensor]:
        """For each of the last elements of a key, whether it is set."""
        return [position >= 0]

    def _scores(self, rows: Rows) -> list[Tensor]:
        """What each of those marks adds to a score. Beside a sink it is 0, which nothing rounds."""
        return [((self._noise[rows.token] + self._q_head) % 5 - 2.0) * (self.problem.sinks is None)]

    def _levels(self) -> tuple[float, float]:
        """The score of the picked keys and that of the others, in a row that has others."""
        return 0.0, 0.0

    def _sink_weights(self) -> Tensor | float:
        """That of a picked key is 1."""
        return self.sinks().exp()

    def _chain(self, request: Tensor, position: Tensor) -> Tensor | int:
        return 0

    def _seen(self, rows: Rows, chain: Tensor | int) -> Keys:
        return chain, rows.first, rows.last + 1

    def _picked(self, rows: Rows) -> Keys:
        return self._seen(rows, 0)

    def _total(self, rows: Rows, keys: Keys) -> tuple[Tensor, Tensor]:
        """For each query head, the sum of these keys' values, and their number."""
        kv_head = self._q_head // (len(self._q_head) // len(self._kv_head))
        return self._sum(rows.request, kv_head, keys), (keys[2] - keys[1]).float()

    def _sum(self, request: Tensor, kv_head: Tensor, keys: Keys) -> Tensor:
        chain, start, stop = keys
        shift = ((request * len(self._kv_head) + kv_head) * self.chains + chain) % _SHIFTS

        def c(at: Tensor) -> Tensor:
            return embedding(torch.where(at > 0, at + shift, len(self._vectors) - 1), self._vectors)

        return c(stop).sub_(c(start))

    def _padded(self, last: Tensor) -> Tensor:
        return pad(last.to(self.site.dtype), (self.problem.q.shape[-1] - last.shape[-1], 0))


class LargeScores(EqualScores):
    """The heads take four parts in turn.

    All scores are +120; all are -120; an early key scores 120 over the rest; a late one does.
    """

    PARTS = 4

    def __init__(
        self, problem: Problem, site: Site, kv_lens: Sequence[int], first_part: int
    ) -> None:
        super().__init__(problem, site, kv_lens)
        self._part = (first_part + self._q_head) % self.PARTS
        # Early and late among the keys that a request's last query sees.
        seen = [(keys, problem.keys_seen(1, keys)) for keys in kv_lens]
        spikes = [(keys - count + count // 16, keys - 1 - count // 16) for keys, count in seen]
        self._early, self._late = torch.tensor(spikes, device=site.device).T

    def sinks(self) -> Tensor:
        plus, minus, _, _ = self._parts()
        return self.problem.capped(plus - minus) - _NO_WEIGHT

    def _parts(self) -> list[Tensor]:
        return [LARGE_SCORE * (self._part == part) for part in range(self.PARTS)]

    def _marks(self, request: Tensor, position: Tensor) -> list[Tensor]:
        return [position >= 0, position == self._early[request], position == self._late[request]]

    def _scores(self, rows: Rows) -> list[Tensor]:
        plus, minus, early, late = self._parts()
        return [plus - minus, early, late]

    def _levels(self) -> tuple[float, float]:
        return LARGE_SCORE, 0.0

    def _sink_weights(self) -> float:
        return 0.0

    def _picked(self, rows: Rows) -> Keys:
        spike = torch.where(self._part == 2, self._early[rows.request], self._late[rows.request])
        stands_out = (self._part >= 2) & (rows.first <= spike) & (spike <= rows.last)
        first, last = (torch.where(stands_out, spike, end) for end in (rows.first, rows.last))
        return 0, first, last + 1


class PickedKeys(EqualScores):
    """Of each pair of keys, a random one belongs to each of two chains. A query picks a chain.

    Unlike equal scores, this needs each key's own K, and each row's own q.
    """

    chains = 2

    def sinks(self) -> Tensor:
        return torch.full_like(self._q_head, -_NO_WEIGHT, dtype=torch.float32)

    def _marks(self, request: Tensor, position: Tensor) -> list[Tensor]:
        chain = self._chain(request, position)
        return [chain == 0, chain == 1, position >= 0]

    def _scores(self, rows: Rows) -> list[Tensor]:
        (high, low), picked = self._levels(), self._picked_chain(rows)
        gaps = [(high - low) * (picked == chain) for chain in range(self.chains)]
        return [*gaps, torch.full_like(gaps[0], low)]

    def _levels(self) -> tuple[float, float]:
        return 40.0, 0.0

    def _sink_weights(self) -> float:
        return 0.0

    def _chain(self, request: Tensor, position: Tensor) -> Tensor:
        return (self._noise[position // 2] // (1 + request) + position) % 2

    def _seen(self, rows: Rows, chain: Tensor | int) -> Keys:
        def before(key: Tensor) -> Tensor:
            """How many of the chain's keys come before it."""
            return key // 2 + ((key % 2 == 1) & (self._chain(rows.request, key) != chain))

        return chain, before(rows.first), before(rows.last + 1)

    def _picked_chain(self, rows: Rows) -> Tensor:
        some_key = rows.first + self._noise[rows.token] // (1 + self._q_head) % rows.visible
        return self._chain(rows.request, some_key)

    def _picked(self, rows: Rows) -> Keys:
        return self._seen(rows, self._picked_chain(rows))


class ScoresPastTheCap(PickedKeys):
    """The two scores are far apart, and the cap leaves 1 between them.

    So both chains count, in a ratio that no other cap gives, and no clamp.
    """

    def _levels(self) -> tuple[float, float]:
        cap = self.problem.softcap
        assert cap
        return 1.5 * cap, cap * math.atanh(math.tanh(1.5) - min(1 / cap, 0.9))
