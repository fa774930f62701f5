"""Stock PyTorch on a paged cache: append, gather K and V, and attend.

`batching` says how requests meet in calls: `padded` (one call; for decoding, or equal lengths),
`packed` (one call of the kernel behind `varlen_attn`), `each` (a call each), or `auto`.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise

import torch
from torch import Tensor
from torch.backends.cuda import SDPAParams, can_use_flash_attention

from sweeper import Run

from ..attention.limits import require
from ..attention.paging import appender, indptr, pools, slots_of
from ..attention.problems import DenseProblem, PagedDecodeProblem, PagedProblem
from . import sdpa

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
    kv_lens = p.kv_lens.tolist()
    q_lens = [1] * len(p.q) if isinstance(p, PagedDecodeProblem) else p.q_indptr.diff().tolist()
    paddable = max(q_lens) == 1 or len(set(zip(q_lens, kv_lens, strict=True))) == 1
    if batching == "auto":
        batching = _quickest(p.q, paddable, whole_prompts=q_lens == kv_lens, batch=len(q_lens))
    if batching == "padded":
        require(paddable, "batching=padded needs one query a request, or equal lengths")
        return [_padded(p, p.q, 0, kv_lens, plan)]
    if batching == "packed":
        return [_packed(p, q_lens, kv_lens)]
    if batching == "each":
        spans = enumerate(pairwise(accumulate(q_lens, initial=0)))
        return [_padded(p, p.q[lo:hi], b, [kv_lens[b]], plan) for b, (lo, hi) in spans]
    raise ValueError(f"batching={batching} is not one of auto, padded, packed, each")


def _quickest(q: Tensor, paddable: bool, whole_prompts: bool, batch: int) -> str:
    if not q.is_cuda:
        return "each"  # no launches to save, and no padding to read
    if paddable:
        return "padded"
    if whole_prompts and len(q) >= LONG_PROMPT * batch:
        return "each"
    like = q[None, :1].transpose(1, 2)
    flash = can_use_flash_attention(SDPAParams(like, like, like, None, 0.0, False, False))
    return "packed" if flash and q.shape[-1] % 8 == 0 else "each"


def _padded(
    p: PagedProblem, q: Tensor, first: int, kv_lens: list[int], plan: Callable[..., Run]
) -> Part:
    """The requests from `first` on, whose queries are `q`, as one dense batch."""
    longest, ragged = max(kv_lens), min(kv_lens) < max(kv_lens)
    requests = torch.arange(first, first + len(kv_lens), device=q.device)[:, None]
    # Fused kernels want the rows of a mask aligned to 16 elements.
    positions = torch.arange(longest + (-longest % 16 if ragged else 0), device=q.device)
    mask = None
    if ragged:
        mask = ((positions >= p.kv_lens[requests]) * sdpa.HIDDEN).to(q.dtype)[:, None, None]
    gather, k, v = _gatherer(p, slots_of(p, requests, positions.clamp(max=longest - 1)))
    dense = DenseProblem(q.view(len(kv_lens), -1, *q.shape[1:]), k, v, causal=True)
    return Part(gather, plan(dense, mask=mask))


def _packed(p: PagedProblem, q_lens: list[int], kv_lens: list[int]) -> Part:
    q_indptr, kv_indptr = indptr(p.kv_lens.new_tensor(q_lens)), indptr(p.kv_lens)
    requests = torch.repeat_interleave(p.kv_lens)  # of each key
    positions = torch.arange(len(requests), device=p.q.device) - kv_indptr[requests]
    gather, k, v = _gatherer(p, slots_of(p, requests, positions))
    inputs = (p.q, k, v, q_indptr, kv_indptr, max(q_lens), max(kv_lens))
    flash = torch.ops.aten._flash_attention_forward  # its causal mask is aligned bottom-right
    attend = partial(flash, *inputs, dropout_p=0.0, is_causal=True, return_debug_mask=False)
    return Part(gather, Run(lambda: attend()[0], detail="flash, packed"))


def _gatherer(p: PagedProblem, slots: Tensor) -> tuple[Callable[[], None], Tensor, Tensor]:
    """A function that copies these slots of the caches into k and v [*slots.shape,Hkv,D]."""
    k, v = (p.q.new_empty(*slots.shape, *p.k_cache.shape[2:]) for _ in "kv")
    k_pool, v_pool = (pool.flatten(1) for pool in pools(p))
    index, k_rows, v_rows = slots.flatten(), k.view(slots.numel(), -1), v.view(slots.numel(), -1)

    def gather() -> None:
        torch.index_select(k_pool, 0, index, out=k_rows)
        torch.index_select(v_pool, 0, index, out=v_rows)

    return gather, k, v


def _append(p: PagedProblem) -> Callable[[], None]:
    return appender(p) if isinstance(p, PagedDecodeProblem) else lambda: None


def _joined(outputs: list[Tensor], p: PagedProblem) -> Tensor:
    return (outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)).reshape(p.q.shape)


def _detail(parts: list[Part]) -> str:
    details = list(dict.fromkeys(str(part.attend.detail) for part in parts))
    return "; ".join(details + ["a call for each request"] * (len(parts) > 1))
