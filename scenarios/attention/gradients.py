"""The right dq, dk and dv of dense attention, from plain torch in fp32.

Every row is computed, a block of queries at a time, so the memory grows with the tokens and not
with their square.

A gradient is a sum of terms of both signs. Where they cancel, as in the first causal dq, what is
left of a sound kernel's result is its rounding. So a row's error is held against at least the norm
that its terms would add up to if they were independent.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from sweeper import Expected, Site

from .chunks import chunks
from .problems import DenseProblem
from .rows import coordinates, dense_rows

_LEAST_FLOOR = 0.02  # of the mean floor: for a key with so little weight that fp16 cannot hold it
# Torch's CPU kernel sums its blocks in 16 bits, and in bf16 is off by 0.06 at 32k tokens.
_TOLERANCE_FACTOR = 2


@dataclass(frozen=True)
class BackwardProblem(DenseProblem):
    """Backends never see it: they get a `DenseProblem` whose q, k and v require gradients."""

    d_out: Tensor  # [B,Sq,Hq,Dv]


def gradients(p: BackwardProblem, site: Site) -> list[Expected]:
    (batch, queries, q_heads, _), keys = p.q.shape, p.k.shape[1]
    group, places = q_heads // p.kv_heads, dense_rows(p)
    # [B*Hkv,heads,S,D]: the query heads of a group, or their one KV head.
    q, k, v, d_out = (
        x.transpose(1, 2).reshape(batch * p.kv_heads, -1, *x.shape[1::2])
        for x in (p.q, p.k, p.v, p.d_out)
    )
    # Each row has one more element, for the square of its floor.
    dq, dk, dv = (
        x.new_zeros(*x.shape[:-1], x.shape[-1] + 1, dtype=torch.float32) for x in (q, k, v)
    )
    sinks = None if p.sinks is None else p.sinks.repeat(batch).view(-1, group, 1, 1)
    positions = torch.arange(keys, device=site.device)
    first, last = places.first.tolist(), places.last.tolist()
    for heads in chunks(len(q), group * max(queries, k.shape[-1]) * keys, site.device):
        its_k, its_v = k[heads, 0].float(), v[heads, 0].float()
        for rows in chunks(queries, len(its_k) * group * keys, site.device):
            seen = slice(first[rows.start], last[rows.stop - 1] + 1)
            hidden = p.hides(positions[seen], places.last[rows, None])
            block = q[heads, :, rows], its_k[:, seen], its_v[:, seen], d_out[heads, :, rows]
            parts = _of_block(*block, hidden, None if sinks is None else sinks[heads], p)
            dq[heads, :, rows] = parts[0]
            dk[heads, 0, seen] += parts[1]
            dv[heads, 0, seen] += parts[2]

    kv_head = torch.arange(p.kv_heads, device=site.device)
    of_keys = {"request": places.request[..., None], "token": positions[:, None], "head": kv_head}
    named = ("dq", dq, coordinates(places, p.q)), ("dk", dk, of_keys), ("dv", dv, of_keys)
    return [
        _expected(name, x.view(batch, -1, *x.shape[2:]).transpose(1, 2), where)
        for name, x, where in named
    ]


def _of_block(
    q: Tensor,  # [n,group,R,D]
    k: Tensor,  # [n,keys,D]
    v: Tensor,  # [n,keys,Dv]
    d_out: Tensor,  # [n,group,R,Dv]
    hidden: Tensor,  # bool [R,keys]
    sinks: Tensor | None,  # [n,group,1,1]
    p: DenseProblem,
) -> list[Tensor]:
    """dq of these queries, and their share of dk and dv. Each row ends in its squared floor."""
    by_head = q.shape[:3]
    q, d_out = q.flatten(1, 2).float() * p.scale, d_out.flatten(1, 2).float()
    scores = p.capped(q @ k.mT)
    masked = scores.view(*by_head, -1).masked_fill(hidden, -torch.inf)
    weights = masked.softmax(-1)
    if sinks is not None:
        weights *= torch.sigmoid(masked.logsumexp(-1, keepdim=True) - sinks)
    weights = weights.flatten(1, 2)
    d_scores = (d_out @ v.mT).mul_(weights)
    d_scores.addcmul_(weights, d_scores.sum(-1, keepdim=True), value=-1)
    if p.softcap:
        d_scores *= 1 - (scores / p.softcap).square()
    dq, dk, dv = p.scale * (d_scores @ k), d_scores.mT @ q, weights.mT @ d_out

    qq, kk, vv, oo = (x.square().sum(-1, keepdim=True) for x in (q, k, v, d_out))
    weights, vv = weights.square_(), vv / v.shape[-1]  # (d_out . v)^2 is about oo * vv
    dq = torch.cat([dq, p.scale**2 * oo * (weights @ (vv * kk))], -1)
    dk = torch.cat([dk, vv * (weights.mT @ (oo * qq))], -1)
    return [dq.view(*by_head, -1), dk, torch.cat([dv, weights.mT @ oo], -1)]


def _expected(name: str, rows: Tensor, where: dict[str, Tensor]) -> Expected:
    floor = rows[..., -1].sqrt()
    floor = floor.clamp(min=_LEAST_FLOOR * floor.mean())
    return Expected(
        rows[..., :-1].contiguous(),
        name=name,
        coordinates=where,
        floor=floor,
        tolerance_factor=_TOLERANCE_FACTOR,
    )
