"""Attention from matrix products and a softmax, for what SDPA has no argument for."""

import torch
from torch import Tensor

from sweeper import Run

from ..attention.chunks import chunks
from ..attention.problems import DenseProblem


def plan(p: DenseProblem, mask: Tensor | None = None) -> Run:
    """A block of queries at a time, over the keys that they see.

    `mask` [B,1,Sq,Skv] is added to the scores.
    """
    (batch, queries, q_heads, _), keys = p.q.shape, p.k.shape[1]
    dtype = p.q.dtype if p.q.is_cuda else torch.float32  # a CPU has no quick 16-bit products
    positions = torch.arange(keys, device=p.q.device)

    def attend(rows: slice, k: Tensor, v: Tensor, lses: list[Tensor]) -> Tensor:
        own = slice(keys - queries + rows.start, keys - queries + rows.stop)
        is_masked = p.causal or p.is_local
        seen = slice(p.first_key(own.start), own.stop) if is_masked else slice(None)
        # [B*Hkv,group*rows,D]: the query heads of one KV head are folded into its rows.
        q = p.q[:, rows].transpose(1, 2).reshape(len(k), -1, k.shape[-1]).to(dtype)
        products = _product_in_fp32(q, k[:, seen].mT)
        scores = p.capped(products.view(batch, q_heads, -1, products.shape[-1]) * p.scale)
        if is_masked and queries > 1:
            scores.masked_fill_(p.hides(positions[seen], positions[own, None]), -torch.inf)
        if mask is not None:
            scores += mask[:, :, rows]
        weights = scores.softmax(-1).to(dtype).view_as(products)
        out = (weights @ v[:, seen]).view(*scores.shape[:-1], -1)
        if p.return_lse:
            lses.append(scores.logsumexp(-1))
        if p.sinks is not None:
            out = out * torch.sigmoid(scores.logsumexp(-1) - p.sinks[:, None])[..., None]
        return out.transpose(1, 2).to(p.q.dtype)

    def call() -> Tensor | tuple[Tensor, Tensor]:
        k, v = (x.transpose(1, 2).flatten(0, 1).to(dtype) for x in p.kv)
        blocks, lses = chunks(queries, batch * q_heads * keys, k.device), list[Tensor]()
        parts = [attend(rows, k, v, lses) for rows in blocks]
        out = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
        return (out, torch.cat(lses, dim=2)) if p.return_lse else out

    return Run(call, detail="matmul and softmax")


def _product_in_fp32(a: Tensor, b: Tensor) -> Tensor:
    return torch.bmm(a, b) if a.dtype == torch.float32 else torch.bmm(a, b, out_dtype=torch.float32)
