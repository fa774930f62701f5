"""Joins attention over parts of the keys, by each part's log-sum-exp."""

import torch
from torch import Tensor


class Merger:
    """Sums in fp32. A part is `out` [B,R,Hq,D] and `lse` [B,Hq,R], of the queries `rows`."""

    def __init__(self, q: Tensor) -> None:
        self._out = torch.empty_like(q, dtype=torch.float32)
        self._lse, self._dtype = self._out.new_empty(q.shape[:-1]), q.dtype

    def start(self, rows: slice, out: Tensor, lse: Tensor) -> None:
        self._out[:, rows], self._lse[:, rows] = out, lse.mT

    def add(self, rows: slice, out: Tensor, lse: Tensor) -> None:
        total, total_lse = self._out[:, rows], self._lse[:, rows]
        if total.is_cuda:  # in one pass, as separate operations would slow a ring's step down
            from ..kernels.merge_states import merge_states

            merge_states(total, total_lse, out, lse.mT)
        else:
            total.lerp_(out.float(), torch.sigmoid(lse.mT - total_lse)[..., None])
            total_lse.copy_(torch.logaddexp(total_lse, lse.mT))

    def result(self) -> Tensor:
        return self._out.to(self._dtype)
