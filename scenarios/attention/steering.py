"""Queries that make one key matter.

Among 32k random keys, a kernel can drop one, or see one too many, and change its output by 1%. So
the heads take turns: in one, the query is turned until its last visible key scores ln(keys) + 1,
which gives that key about half of the weight; in the next, its first key; in the third, the first
key that a causal mask hides, if there is one. One key a head is enough: with two, the rounding of
honest 16-bit scores shifts weight between them and looks like a fault.

A turned query is longer, and so spreads all its other scores. In a narrow head those would drown
the key, and be too large for 16 bits. There the score is capped, and `end_gain` makes up for it.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from sweeper import Site

from .chunks import chunks
from .problems import DenseProblem, Problem
from .rows import Rows, batched, dense_rows


def draw_q(problem: Problem, site: Site) -> None:
    """Scores get unit variance, whatever the scale."""
    std = problem.q.shape[-1] ** -0.5 / problem.scale
    problem.q.normal_(std=std, generator=site.generator("q"))


def steer(
    problem: Problem, rows: Rows, k_at: Callable[[Tensor, Tensor], Tensor], hides: bool, draw: int
) -> None:
    """Steer q in place. `k_at(request, position)` is [...,Hkv,D], or the last key if past it."""
    q = batched(problem.q)
    q_heads = q.shape[-2]
    kv_head = torch.arange(q_heads, device=q.device) // (q_heads // problem.kv_heads)
    for tokens in chunks(q.shape[1], q[:, 0].numel(), q.device):
        part = rows.part(tokens)
        log_keys = part.visible.float().log()[..., None]
        targets = [(part.last, log_keys + 1), (part.first, log_keys + 1)]
        # A hidden key needs less weight to show: an undominated head's output is near keys ** -0.5.
        targets += [(part.last + 1, log_keys / 2 + 1)] if hides else []
        for turn, (position, score) in enumerate(targets):
            steered = slice((turn - bool(draw)) % 3, None, 3)  # so that a lone head meets both ends
            heads, keys = q[:, tokens, steered], k_at(part.request[..., 0], position[..., 0])
            _turn(heads, keys.index_select(-2, kv_head[steered]), score, problem.scale)


def steer_dense(problem: DenseProblem, draw: int, rows: Rows | None = None) -> None:
    def k_at(request: Tensor, position: Tensor) -> Tensor:
        return problem.k[request, position.clamp(max=problem.k.shape[1] - 1)]

    steer(problem, rows or dense_rows(problem), k_at, problem.causal, draw)


def steer_at_random(problem: DenseProblem, site: Site) -> None:
    """Turn each query to any key that it sees. Where all see all, a head's are all different."""
    q, rows = problem.q, dense_rows(problem)
    order = torch.randperm(
        max(q.shape[1], problem.k.shape[1]), generator=site.generator("keys"), device=q.device
    )
    head = torch.arange(q.shape[2], device=q.device)
    kv_head = head // (len(head) // problem.kv_heads)
    for tokens in chunks(q.shape[1], q[:, 0].numel(), q.device):
        part = rows.part(tokens)
        drawn = order[(part.token + order[head % len(order)]) % len(order)]
        position = part.first + drawn % part.visible
        score = part.visible.float().log()[..., None] + 1
        _turn(q[:, tokens], problem.k[part.request, position, kv_head], score, problem.scale)


def _turn(q: Tensor, key: Tensor, score: Tensor, scale: float) -> None:
    """Add as much of `key` to `q` as it takes for `score`."""
    dim, key = q.shape[-1], key.float()
    lacking = score.clamp(max=_top_score(dim)) / scale - (q * key).sum(-1, keepdim=True)
    # A narrow head's key can be near zero, and would need a huge query.
    q.addcmul_(key, lacking / key.square().sum(-1, keepdim=True).clamp(min=dim / 2))


def draw_sinks(q_heads: int, keys: int, spread: float, site: Site) -> Tensor:
    """Each weighs as much as `keys` scores of 0, or up to exp(`spread`) times that.

    A sink near 0 would vanish among thousands of keys. The heads' sinks are evenly apart.
    """
    order = torch.randperm(q_heads, generator=site.generator("sinks"), device=site.device)
    return math.log(keys) + (order + 0.5) * (spread / q_heads)


def end_gain(keys: int, dim: int) -> float:
    """The factor on a request's first and last V. It is 1 for the heads of real models."""
    return max(1.0, 10 * math.sqrt(keys) * math.exp(-_top_score(dim)))


def _top_score(dim: int) -> float:
    return 1.6 * math.sqrt(dim)
