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

import torch
from torch import Tensor

from .chunks import chunks
from .problems import DenseProblem


def steer(
    q: Tensor, first: Tensor, last: Tensor, hidden: Tensor | None, visible: Tensor, draw: int
) -> None:
    """Steer q [...,Hq,D] in place.

    `first` and `last` [...,Hkv,D] are the ends of the `visible` [...] keys that each query sees,
    and `hidden` is the key after them. Their leading axes broadcast to those of q.
    """
    q_heads, dim = q.shape[-2:]
    kv_head = torch.arange(q_heads, device=q.device) // (q_heads // last.shape[-2])
    log_keys = visible.float().log()[..., None, None]
    # A hidden key needs less weight to show: an undominated head's output is near keys ** -0.5.
    targets = ((last, log_keys + 1), (first, log_keys + 1), (hidden, log_keys / 2 + 1))
    for turn, (keys, score) in enumerate(targets):
        if keys is None:
            continue
        steered = slice((turn - bool(draw)) % 3, None, 3)  # so that a lone head meets both ends
        heads, key = q[..., steered, :], keys.index_select(-2, kv_head[steered]).float()
        lacking = score.clamp(max=_top_score(dim)) * dim**0.5 - (heads * key).sum(-1, keepdim=True)
        # A narrow head's key can be near zero, and would need a huge query.
        heads.addcmul_(key, lacking / key.square().sum(-1, keepdim=True).clamp(min=dim / 2))


def steer_dense(problem: DenseProblem, draw: int) -> None:
    q, k = problem.q, problem.k
    queries, keys = q.shape[1], k.shape[1]
    for rows in chunks(queries, q[:, 0].numel(), q.device):
        start, stop = keys - 1, keys  # of the rows' last visible keys
        if problem.causal:
            start, stop = keys - queries + rows.start, keys - queries + rows.stop
        visible = torch.arange(start + 1, stop + 1, device=q.device)
        hidden = k[:, visible.clamp(max=keys - 1)] if problem.causal else None
        steer(q[:, rows], k[:, :1], k[:, start:stop], hidden, visible, draw)


def end_gain(keys: int, dim: int) -> float:
    """The factor on a request's first and last V. It is 1 for the heads of real models."""
    return max(1.0, 10 * math.sqrt(keys) * math.exp(-_top_score(dim)))


def _top_score(dim: int) -> float:
    return 1.6 * math.sqrt(dim)
