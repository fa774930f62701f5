"""A small Triton kernel for the scenario `decode`: one program for each request and KV head."""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl

import sweeper


@triton.jit
def attend(
    q_ptr,  # [B,1,Hq,D], like the output
    k_ptr,  # [B,S,Hkv,D], like V
    v_ptr,
    out_ptr,
    keys,
    scale,
    GROUP: tl.constexpr,  # query heads of one KV head
    DIM: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    request, kv_head, kv_heads = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.num_programs(1)
    rows, columns = tl.arange(0, BLOCK_M)[:, None], tl.arange(0, DIM)[None, :]
    of_q = ((request * kv_heads + kv_head) * GROUP + rows) * DIM + columns
    q = tl.load(q_ptr + of_q, mask=rows < GROUP, other=0.0)

    # The online softmax: earlier sums are rescaled whenever a row's maximum grows.
    row_max = tl.full([BLOCK_M], float("-inf"), tl.float32)
    row_sum = tl.zeros([BLOCK_M], tl.float32)
    out = tl.zeros([BLOCK_M, DIM], tl.float32)
    for start in range(0, keys, BLOCK_N):
        key = start + tl.arange(0, BLOCK_N)
        of_kv = ((request * keys + key[:, None]) * kv_heads + kv_head) * DIM + columns
        k = tl.load(k_ptr + of_kv, mask=key[:, None] < keys, other=0.0)
        v = tl.load(v_ptr + of_kv, mask=key[:, None] < keys, other=0.0)
        scores = tl.where(key[None, :] < keys, tl.dot(q, tl.trans(k)) * scale, float("-inf"))
        new_max = tl.maximum(row_max, tl.max(scores, 1))
        weights, rescale = tl.exp(scores - new_max[:, None]), tl.exp(row_max - new_max)
        out = out * rescale[:, None] + tl.dot(weights.to(v.dtype), v)
        row_max, row_sum = new_max, row_sum * rescale + tl.sum(weights, 1)
    tl.store(out_ptr + of_q, out / row_sum[:, None], mask=rows < GROUP)


def prepare(problem: Any, block_n: int = 64, warps: int = 4) -> Callable[[], torch.Tensor]:
    """Not timed. It returns the call that is."""
    q, k, v = problem.q, problem.k, problem.v
    batch, keys, kv_heads, dim = k.shape
    if q.shape[1] > 1 or dim not in (32, 64, 128):
        raise sweeper.Unsupported("it takes one query token, and a head_dim of 32, 64 or 128")
    out, group = torch.empty_like(q), q.shape[2] // kv_heads
    sizes = (group, dim, max(16, triton.next_power_of_2(group)), block_n)

    def run() -> torch.Tensor:
        attend[batch, kv_heads](q, k, v, out, keys, problem.scale, *sizes, num_warps=warps)
        return out

    return run
