"""Stock PyTorch on a paged cache: append, gather the K and V that are seen, and attend.

`batching` says how requests meet in calls: `padded` (one call; for decoding, or equal lengths),
`packed` (one call of the kernel behind `varlen_attn`), `each` (a call each), or `auto`.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise

import torch
from torch import Tensor
from torch.backends.cuda import SDPAParams, can_use_flash_attention

from sweeper import Run

from ..attention.paging import appender, bits, indptr, pools, slots_of
from ..attention.problems import (
    DenseProblem,
    MlaDecodeProblem,
    PagedPrefillProblem,
    PagedProblem,
)
from ..attention.variant import variant_of
from . import eager, sdpa
from .limits import require

# From this mean length on, a prompt fills a GPU by itself, so a call for each request costs little
# and lets torch use cuDNN, which takes no packed batch.
LONG_PROMPT = 640


@dataclass(frozen=True)
class Part:
    """Some requests: `attend` gives their output, once `gather` has fetched their K and V."""

    gather: Callable[[], None]
    attend: Run

    def __call__(self) -> Tensor:
        self.gather()
        out: Tensor = self.attend()
        return out


def whole(p: PagedProblem, batching: str = "auto", fold: bool | None = None) -> Run:
    """The whole job in the timed call."""
    plan = partial(_parts, p, batching, partial(sdpa.plan, fold=fold))
    append, parts = _append(p), plan()

    def call() -> Tensor:
        append()
        return _joined([part() for part in parts], p)

    return Run(call, detail=_detail(parts), plan=plan)


def pregathered(p: PagedProblem, batching: str = "auto", fold: bool | None = None) -> Run:
    """Attention alone, over K and V that were appended and gathered beforehand."""
    choice = sdpa.cudnn_first if p.q.is_cuda else nullcontext
    parts = _parts(p, batching, partial(sdpa.plan, choice=choice, fold=fold))
    _append(p)()
    for part in parts:
        part.gather()
    return Run(lambda: _joined([part.attend() for part in parts], p), detail=_detail(parts))


def _parts(p: PagedProblem, batching: str, plan: Callable[..., Run]) -> list[Part]:
    kv_lens, q = p.kv_lens.tolist(), p.q.flatten(0, -3)  # [T,Hq,D]
    if isinstance(p, PagedPrefillProblem):
        q_lens = p.q_indptr.diff().tolist()
        paddable = max(q_lens) == 1 or len(set(zip(q_lens, kv_lens, strict=True))) == 1
    else:
        q_lens, paddable = [len(q) // len(kv_lens)] * len(kv_lens), True
    if isinstance(p, MlaDecodeProblem):  # SDPA would repeat the one KV head for each query head
        plan = eager.plan
    if batching == "auto":
        batching = _quickest(p, paddable, whole_prompts=q_lens == kv_lens)
    if batching == "padded":
        require(paddable, "batching=padded needs one query a request, or equal lengths")
        return [_padded(p, q, 0, kv_lens, plan)]
    if batching == "packed":
        require(_is_packable(p), "batching=packed takes no chunk, soft cap, sinks or v_head_dim")
        return [_packed(p, q_lens, kv_lens)]
    if batching == "each":
        spans = enumerate(pairwise(accumulate(q_lens, initial=0)))
        return [_padded(p, q[lo:hi], b, [kv_lens[b]], plan) for b, (lo, hi) in spans]
    raise ValueError(f"batching={batching} is not one of auto, padded, packed, each")


def _is_packable(p: PagedProblem) -> bool:
    return not (p.chunk or sdpa.needs_eager(p)) and p.v_head_dim == p.q.shape[-1]


def _quickest(p: PagedProblem, paddable: bool, whole_prompts: bool) -> str:
    q = p.q
    if not q.is_cuda:
        return "each"  # no launches to save, and no padding to read
    if paddable:
        return "padded"
    if not _is_packable(p) or (whole_prompts and len(q) >= LONG_PROMPT * len(p.kv_lens)):
        return "each"
    like = q[None, :1].transpose(1, 2)
    flash = can_use_flash_attention(SDPAParams(like, like, like, None, 0.0, False, False))
    return "packed" if flash and q.shape[-1] % 8 == 0 else "each"


def _padded(
    p: PagedProblem, q: Tensor, first: int, kv_lens: list[int], plan: Callable[..., Run]
) -> Part:
    """The requests from `first` on, whose queries are `q`, as one dense batch."""
    q, device = q.view(len(kv_lens), -1, *q.shape[1:]), q.device
    requests = torch.arange(first, first + len(kv_lens), device=device)[:, None]
    lengths, queries, variant = p.kv_lens[requests], q.shape[1], variant_of(p)
    if min(kv_lens) == max(kv_lens):
        start = p.first_key(kv_lens[0] - queries)
        start -= start % (p.chunk or 1)  # so that the chunks lie where they did
        positions, mask = torch.arange(start, kv_lens[0], device=device), None
    else:
        longest = (
            max(p.keys_seen(queries, keys) for keys in kv_lens) if p.is_local else max(kv_lens)
        )
        # Fused kernels want the rows of a mask aligned to 16 elements.
        positions = p.first_key(lengths - queries) + torch.arange(
            -(-longest // 16) * 16, device=device
        )
        own = lengths + torch.arange(-queries, 0, device=device)
        mask = (p.hides(positions[:, None], own[..., None]) * sdpa.HIDDEN).to(q.dtype)[:, None]
        variant |= {"window": None, "chunk": None}
    gather, k, v = _gatherer(p, slots_of(p, requests, positions.clamp(max=max(kv_lens) - 1)))
    dense = DenseProblem(q, k, v, causal=mask is None, **variant)
    return Part(gather, plan(replace(dense, k_scale=1.0, v_scale=1.0), mask=mask))


def _packed(p: PagedProblem, q_lens: list[int], kv_lens: list[int]) -> Part:
    seen = [p.keys_seen(*request) for request in zip(q_lens, kv_lens, strict=True)]
    counts = p.kv_lens.new_tensor(seen)
    q_indptr, kv_indptr = indptr(p.kv_lens.new_tensor(q_lens)), indptr(counts)
    requests = torch.repeat_interleave(counts)  # of each key
    positions = (
        torch.arange(len(requests), device=p.q.device) + (p.kv_lens - kv_indptr[1:])[requests]
    )
    gather, k, v = _gatherer(p, slots_of(p, requests, positions))
    inputs = (p.q, k, v, q_indptr, kv_indptr)
    attend = partial(sdpa.causal_flash, p, *inputs, most_queries=max(q_lens), most_keys=max(seen))
    return Part(gather, Run(attend, detail="flash, packed"))


def _gatherer(p: PagedProblem, slots: Tensor) -> tuple[Callable[[], None], Tensor, Tensor]:
    """A function that copies these slots of the caches into k and v, and those two."""
    k_pool, v_pool = pools(p)
    gather_k, k = _gather_from(k_pool, p.k_scale, slots, p.q.dtype)
    if isinstance(p, MlaDecodeProblem):
        return gather_k, k, k[..., : p.latent_dim]
    gather_v, v = _gather_from(v_pool, p.v_scale, slots, p.q.dtype)

    def gather() -> None:
        gather_k()
        gather_v()

    return gather, k, v


def _gather_from(
    pool: Tensor, scale: float, slots: Tensor, dtype: torch.dtype
) -> tuple[Callable[[], None], Tensor]:
    stored = pool.new_empty(*slots.shape, *pool.shape[1:])
    values = stored.to(dtype)  # the same tensor, unless the cache is fp8
    source, index, rows = (
        bits(pool).flatten(1),
        slots.flatten(),
        bits(stored).view(slots.numel(), -1),
    )

    def gather() -> None:
        torch.index_select(source, 0, index, out=rows)
        if values is not stored:
            values.copy_(stored).mul_(scale)

    return gather, values


def _append(p: PagedProblem) -> Callable[[], None]:
    return (lambda: None) if isinstance(p, PagedPrefillProblem) else appender(p)


def _joined(outputs: list[Tensor], p: PagedProblem) -> Tensor:
    return (outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)).reshape(p.out_shape)


def _detail(parts: list[Part]) -> str:
    details = list(dict.fromkeys(str(part.attend.detail) for part in parts))
    return "; ".join(details + ["a call for each request"] * (len(parts) > 1))
