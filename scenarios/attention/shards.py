"""One sequence whose tokens are shared among the ranks: the inputs and the reference.

Each rank draws the whole of K and V by itself, so the check does not depend on any exchange.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sweeper import Expected, Param, Run, Scenario, Shape, Site, Work

from .closed_form import EqualScores
from .input_sets import Layout, write_dense_kv
from .problems import DenseProblem
from .reference import dense_reference
from .rows import Rows
from .steering import end_gain, steer_dense

PARAMS = {
    "seq_len": Param("count", "tokens of each request, over all ranks", required=True),
    "batch": Param("count", "requests", default=1),
    "causal": Param("flag", "a query sees no later token", default=False),
}


@dataclass(frozen=True)
class Shard(DenseProblem):
    """One rank's tokens, with all heads. Backends never see it."""

    kv_draw: Tensor  # the draw that k and v are from: a bound keeps them while q is drawn anew


Drive = Callable[[Shard, Site, Callable[[DenseProblem], Run]], Run]


@dataclass(frozen=True)
class Sharding:
    tokens: Callable[[Shape], Sequence[Sequence[range]]]  # each rank's, in the order it holds them

    def scenario(self, work: Callable[[Shape], Work], drive: Drive) -> Scenario[Shard]:
        layout = Layout(lambda p, site: [site.shape["seq_len"]] * len(p.q), self._rows, self._write)
        return Scenario(
            interface="dense_attention",
            params=PARAMS,
            geometry=("q_heads", "kv_heads", "head_dim"),
            work=work,
            allocate=self._allocate,
            fill=self._fill,
            fill_bound=self._fill_q,
            input_sets=layout.input_sets,
            reference=self._reference,
            drive=drive,
        )

    def _positions(self, site: Site) -> Tensor:
        spans = self.tokens(site.shape)[site.rank]
        return torch.cat([torch.arange(one.start, one.stop, device=site.device) for one in spans])

    def _allocate(self, site: Site) -> Shard:
        shape, tokens = site.shape, len(self._positions(site))
        q, k, v = (_empty(site, tokens, h) for h in (shape.q_heads, shape.kv_heads, shape.kv_heads))
        causal = shape.params.get("causal", False)  # the plans of release 0.1 lack it
        return Shard(q, k, v, causal, kv_draw=torch.zeros(1, dtype=torch.int64))

    def _fill(self, shard: Shard, site: Site) -> None:
        shard.kv_draw.fill_(site.draw)
        whole = _whole(shard, site)
        for own, of_all in zip(shard.kv, whole.kv, strict=True):
            own.copy_(of_all[:, self._positions(site)])
        self._fill_q(shard, site, whole)

    def _fill_q(self, shard: Shard, site: Site, whole: DenseProblem | None = None) -> None:
        shard.q.normal_(generator=site.generator("q"))
        steer_dense(whole or _whole(shard, site), site.draw, self._rows(shard, site))

    def _reference(self, shard: Shard, site: Site) -> Expected:
        return dense_reference(_whole(shard, site), site, self._rows(shard, site))

    def _rows(self, shard: Shard, site: Site) -> Rows:
        token = self._positions(site)
        last = token if shard.causal else torch.full_like(token, site.shape["seq_len"] - 1)
        return Rows.of(shard, torch.arange(len(shard.q), device=site.device)[:, None], token, last)

    def _write(self, shard: Shard, values: EqualScores) -> None:
        spans = self.tokens(values.site.shape)[values.site.rank]
        parts = (x.split_with_sizes([*map(len, spans)], dim=1) for x in shard.kv)
        for span, k, v in zip(spans, *parts, strict=True):
            if span:
                write_dense_kv(k, v, values, span.start)


def _whole(shard: Shard, site: Site) -> DenseProblem:
    """The rank's queries, with all ranks' K and V."""
    shape, site = site.shape, replace(site, draw=int(shard.kv_draw))
    k, v = (
        _empty(site, shape["seq_len"], shape.kv_heads).normal_(generator=site.generator(name, 0))
        for name in "kv"
    )
    v[:, [0, -1]] *= end_gain(shape["seq_len"], shape.head_dim)
    return DenseProblem(shard.q, k, v, shard.causal)


def _empty(site: Site, tokens: int, heads: int) -> Tensor:
    size = (site.shape["batch"], tokens, heads, site.shape.head_dim)
    return torch.empty(size, dtype=site.dtype, device=site.device)
