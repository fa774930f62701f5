"""Queries that make one key matter.

Among 32k random keys, a kernel can drop one and change its output by 1%. So in every third head the
query is turned until its last visible key scores ln(keys) + 1, which gives that key about half of
the weight; in the next head, the first key; the third stays random. One key a head is enough:
with two, the rounding of honest 16-bit scores shifts weight between them and looks like a fault.
"""

import torch
from torch import Tensor

from .chunks import chunks
from .problems import DenseProblem


def steer(q: Tensor, first: Tensor, last: Tensor, visible: Tensor) -> None:
    """Steer q [...,Hq,D] in place.

    `first` and `last` [...,Hkv,D] are the ends of the `visible` [...] keys that each query sees.
    Their leading axes broadcast to those of q.
    """
    q_heads, dim = q.shape[-2:]
    kv_head = torch.arange(q_heads, device=q.device) // (q_heads // last.shape[-2])
    wanted = (visible.float().log() + 1)[..., None, None] * dim**0.5
    for start, keys in enumerate((last, first)):
        heads = q[..., start::3, :]
        key = keys.index_select(-2, kv_head[start::3]).float()
        lacking = wanted - (heads * key).sum(-1, keepdim=True)
        # A narrow head's key can be near zero, and would need a huge query.
        heads.addcmul_(key, lacking / key.square().sum(-1, keepdim=True).clamp(min=dim / 4))


def steer_dense(problem: DenseProblem) -> None:
    q, k = problem.q, problem.k
    queries, keys = q.shape[1], k.shape[1]
    for rows in chunks(queries, q[:, 0].numel(), q.device):
        start, stop = keys - 1, keys  # of the rows' last visible keys
        if problem.causal:
            start, stop = keys - queries + rows.start, keys - queries + rows.stop
        visible = torch.arange(start + 1, stop + 1, device=q.device)
        steer(q[:, rows], k[:, :1], k[:, start:stop], visible)
