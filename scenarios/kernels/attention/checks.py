"""What the attention kernels accept. Everything else is declined with the reason."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from .. import NotSupported
from ..launch import INTERPRETED

MAX_HEAD_DIM = 256


def require(condition: bool, reason: str) -> None:
    if not condition:
        raise NotSupported(reason)


def dense(q: Tensor, k: Tensor, v: Tensor) -> None:
    require(q.ndim == 4, f"q must be [batch, tokens, heads, head_dim], not {list(q.shape)}")
    _operands(q, k, v)
    require(len(q) == len(k), f"q holds {len(q)} requests and k holds {len(k)}")


def paged(q: Tensor, k: Tensor, v: Tensor, page_table: Tensor, kv_lens: Tensor) -> tuple[int, ...]:
    """Check a paged cache, and return its requests' lengths."""
    require(q.ndim == 3, f"q must be [tokens, heads, head_dim], not {list(q.shape)}")
    _operands(q, k, v)
    require(
        page_table.ndim == 2 and page_table.dtype == torch.int32 and page_table.device == q.device,
        "page_table must be int32 [batch, max_pages], on q's device",
    )
    require(
        page_table.stride(1) == 1 or page_table.shape[1] == 1,
        "page_table's rows must be contiguous",
    )
    require(kv_lens.shape == page_table.shape[:1], "kv_lens needs one entry a row of page_table")
    lengths = tuple(kv_lens.tolist())
    room = page_table.shape[1] * k.shape[1]
    for request, length in enumerate(lengths):
        require(0 < length <= room, f"request {request} has length {length}, outside 1 to {room}")
    return lengths


def new_tokens(q: Tensor, k_cache: Tensor, new_k: Tensor, new_v: Tensor, batch: int) -> None:
    require(len(q) == batch, f"q holds {len(q)} requests and kv_lens holds {batch}")
    shape = (batch, *k_cache.shape[2:])
    require(new_k.shape == new_v.shape == shape, f"new_k and new_v must be {list(shape)}")
    _alike(q, new_k=new_k, new_v=new_v)


def query_spans(q_indptr: Tensor, batch: int, tokens: int) -> tuple[tuple[int, int], ...]:
    """Check `q_indptr`, and return each request's first query token and their number."""
    require(q_indptr.shape == (batch + 1,), f"q_indptr must have {batch + 1} entries")
    bounds = q_indptr.tolist()
    require(
        bounds[0] == 0 and bounds[-1] == tokens and bounds == sorted(bounds),
        f"q_indptr must rise from 0 to the {tokens} tokens of q",
    )
    return tuple((start, stop - start) for start, stop in pairwise(bounds))


def causal(spans: Sequence[tuple[int, int]], lengths: Sequence[int]) -> None:
    for request, ((_, queries), keys) in enumerate(zip(spans, lengths, strict=True)):
        require(queries <= keys, f"causal request {request} has {queries} queries but {keys} keys")


def _operands(q: Tensor, k: Tensor, v: Tensor) -> None:
    require(q.dtype in (torch.float16, torch.bfloat16), f"needs fp16 or bf16, not {q.dtype}")
    require(q.is_cuda or INTERPRETED, "needs a GPU, or TRITON_INTERPRET=1 for tiny CPU inputs")
    require(k.ndim == 4 and k.shape == v.shape, "k and v must have one shape, of four dimensions")
    require(q.numel() > 0 and k.numel() > 0, "q and k must not be empty")
    _alike(q, q=q, k=k, v=v)
    (q_heads, dim), (kv_heads, kv_dim) = q.shape[-2:], k.shape[-2:]
    require(dim == kv_dim, f"q has head_dim {dim} and k has {kv_dim}")
    require(dim <= MAX_HEAD_DIM, f"head_dim {dim} is over {MAX_HEAD_DIM}")
    require(
        q_heads % kv_heads == 0, f"{q_heads} query heads are no multiple of {kv_heads} KV heads"
    )


def _alike(first: Tensor, **tensors: Tensor) -> None:
    for name, x in tensors.items():
        require(x.dtype == first.dtype, f"{name} is {x.dtype} and q is {first.dtype}")
        require(x.device == first.device, f"{name} is on {x.device} and q is on {first.device}")
        require(x.stride(-1) == 1, f"the last stride of {name} must be 1, not {x.stride(-1)}")
