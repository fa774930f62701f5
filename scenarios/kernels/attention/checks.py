"""What the attention kernels accept. Everything else is declined with the reason."""

import math
from collections.abc import Sequence
from itertools import pairwise
from numbers import Integral, Real

import torch
from torch import Tensor

from .. import NotSupported
from ..launch import INTERPRETED
from . import chips
from .cache import FP8, Cache
from .layer import Layer
from .variant import Variant

MAX_HEAD_DIM = 256
MAX_LATENT_DIM, MAX_ROTARY_DIM, MAX_MLA_TOKENS = 512, 64, 4


def require(condition: bool, reason: str) -> None:
    if not condition:
        raise NotSupported(reason)


def dense(q: Tensor, k: Tensor, v: Tensor) -> None:
    require(q.ndim == 4, f"q must be [batch, tokens, heads, head_dim], not {list(q.shape)}")
    _operands(q, k, v)
    _head_dims(q, v)
    _alike(q, k=k, v=v)
    require(len(q) == len(k), f"q holds {len(q)} requests and k holds {len(k)}")


def paged(q: Tensor, k: Tensor, v: Tensor) -> None:
    require(q.ndim == 3, f"q must be [tokens, heads, head_dim], not {list(q.shape)}")
    _operands(q, k, v)
    _head_dims(q, v)


def mla(
    q: Tensor,
    kv_cache: Tensor,
    page_table: Tensor,
    new_kv: Tensor | None,
    scale: float,
    latent_dim: int,
    kv_scale: float,
) -> Layer:
    """MLA as a layer whose K is the rotary key, and whose V is the latent."""
    require(q.ndim == 4, f"q must be [batch, tokens, heads, head_dim], not {list(q.shape)}")
    require(
        kv_cache.ndim == 3,
        f"kv_cache must be [pages, page_size, head_dim], not {list(kv_cache.shape)}",
    )
    _operands(q, kv_cache[:, :, None], kv_cache[:, :, None])
    batch, tokens, heads, dim = q.shape
    require(tokens <= MAX_MLA_TOKENS, f"takes 1 to {MAX_MLA_TOKENS} query tokens, not {tokens}")
    require(
        _count("latent_dim", latent_dim) <= MAX_LATENT_DIM
        and 0 < dim - latent_dim <= MAX_ROTARY_DIM,
        f"takes a latent of up to {MAX_LATENT_DIM} and a rotary key of 1 to {MAX_ROTARY_DIM}, "
        f"not {latent_dim} and {dim - latent_dim}",
    )
    require(
        1 in (tokens, heads) or q.stride(1) == heads * q.stride(2),
        "in q, each token's heads must follow those of the token before",
    )
    widths, new = [latent_dim, dim - latent_dim], None
    if new_kv is not None:
        require(new_kv.shape == (batch, tokens, dim), f"new_kv must be {[batch, tokens, dim]}")
        _alike(q, new_kv=new_kv)
        new = new_kv[..., latent_dim:], new_kv[..., :latent_dim]
    latents, rotary = kv_cache[:, :, None].split(widths, -1)
    cache = paged_cache(q, rotary, latents, page_table, kv_scale, kv_scale)
    qv, q_rotary = q.flatten(1, 2).split(widths, -1)
    return Layer(q_rotary, cache, positive("scale", scale), Variant(), new, qv, tokens)


def paged_cache(
    q: Tensor, k: Tensor, v: Tensor, page_table: Tensor, k_scale: float, v_scale: float
) -> Cache:
    if k.dtype == FP8:
        _alike(q, FP8, k=k, v=v)
        require(chips.chip_of(q.device).fp8, "an fp8 cache needs compute capability 8.9 or later")
    else:
        _alike(q, k=k, v=v)
    for value in k_scale, v_scale:
        scaled = positive("a cache's scale", value) != 1
        require(
            k.dtype == FP8 or not scaled, f"only an fp8 cache has a scale, not one of {k.dtype}"
        )
    require(
        page_table.ndim == 2 and page_table.dtype == torch.int32 and page_table.device == q.device,
        "page_table must be int32 [batch, max_pages], on q's device",
    )
    require(
        page_table.stride(1) == 1 or page_table.shape[1] == 1,
        "page_table's rows must be contiguous",
    )
    return Cache(k, v, page_table, float(k_scale), float(v_scale))


def lengths(kv_lens: Tensor, page_table: Tensor, page_size: int) -> tuple[int, ...]:
    require(kv_lens.shape == page_table.shape[:1], "kv_lens needs one entry a row of page_table")
    lengths, room = tuple(kv_lens.tolist()), page_table.shape[1] * page_size
    for request, length in enumerate(lengths):
        require(0 < length <= room, f"request {request} has length {length}, outside 1 to {room}")
    return lengths


def requests(q: Tensor, batch: int) -> None:
    require(len(q) == batch, f"q holds {len(q)} requests and kv_lens holds {batch}")


def new_tokens(q: Tensor, cache: Cache, new_k: Tensor, new_v: Tensor) -> None:
    for name, new, old in ("new_k", new_k, cache.k), ("new_v", new_v, cache.v):
        shape = [len(q), *old.shape[2:]]
        require(list(new.shape) == shape, f"{name} must be {shape}, not {list(new.shape)}")
    _alike(q, new_k=new_k, new_v=new_v)


def query_counts(q_indptr: Tensor, batch: int, tokens: int) -> list[int]:
    """Check `q_indptr`, and return each request's number of query tokens."""
    require(q_indptr.shape == (batch + 1,), f"q_indptr must have {batch + 1} entries")
    bounds = q_indptr.tolist()
    require(
        bounds[0] == 0 and bounds[-1] == tokens and bounds == sorted(bounds),
        f"q_indptr must rise from 0 to the {tokens} tokens of q",
    )
    return [stop - start for start, stop in pairwise(bounds)]


def causal(counts: Sequence[int], lengths: Sequence[int]) -> None:
    for request, (queries, keys) in enumerate(zip(counts, lengths, strict=True)):
        require(queries <= keys, f"causal request {request} has {queries} queries but {keys} keys")


def variant(
    q: Tensor, window: int | None, chunk: int | None, softcap: float | None, sinks: Tensor | None
) -> Variant:
    if sinks is not None:
        heads = q.shape[-2]
        require(
            isinstance(sinks, Tensor) and sinks.shape == (heads,),
            f"sinks must be a tensor of [{heads}]: one logit for each query head",
        )
        _alike(q, torch.float32, sinks=sinks)
    return Variant(
        None if window is None else _count("window", window),
        None if chunk is None else _count("chunk", chunk),
        None if softcap is None else positive("softcap", softcap),
        sinks,
    )


def scale(q: Tensor, given: float | None) -> float:
    return 1 / math.sqrt(q.shape[-1]) if given is None else positive("scale", given)


def positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise NotSupported(f"{name} must be a finite number above 0, not {value!r}")
    return float(value)


def _count(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise NotSupported(f"{name} must be a whole number, 1 or more, not {value!r}")
    return min(int(value), 2**31 - 1)  # positions are 32-bit, so more would hide no more keys


def _operands(q: Tensor, k: Tensor, v: Tensor) -> None:
    require(q.dtype in (torch.float16, torch.bfloat16), f"needs fp16 or bf16, not {q.dtype}")
    require(q.is_cuda or INTERPRETED, "needs a GPU, or TRITON_INTERPRET=1 for tiny CPU inputs")
    require(
        k.ndim == v.ndim == 4 and k.shape[:3] == v.shape[:3],
        "k and v must have four dimensions, and differ in the last at most",
    )
    require(all(x.numel() for x in (q, k, v)), "q, k and v must not be empty")
    _alike(q, q=q)
    (q_heads, dim), (kv_heads, kv_dim) = q.shape[-2:], k.shape[-2:]
    require(dim == kv_dim, f"q has head_dim {dim} and k has {kv_dim}")
    require(
        q_heads % kv_heads == 0, f"{q_heads} query heads are no multiple of {kv_heads} KV heads"
    )


def _head_dims(q: Tensor, v: Tensor) -> None:
    for name, dim in ("head_dim", q.shape[-1]), ("v_head_dim", v.shape[-1]):
        require(dim <= MAX_HEAD_DIM, f"{name} {dim} is over {MAX_HEAD_DIM}")


def _alike(first: Tensor, dtype: torch.dtype | None = None, /, **tensors: Tensor) -> None:
    """They are on q's device, and have its dtype unless one is given."""
    wanted = f"must be {dtype}" if dtype else f"q is {first.dtype}"
    for name, x in tensors.items():
        require(x.dtype == (dtype or first.dtype), f"{name} is {x.dtype} and {wanted}")
        require(x.device == first.device, f"{name} is on {x.device} and q is on {first.device}")
        require(x.stride(-1) == 1, f"the last stride of {name} must be 1, not {x.stride(-1)}")
