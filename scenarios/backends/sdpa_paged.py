"""Stock PyTorch on a paged cache: append, gather K and V, and attend."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.backends.cuda import SDPAParams, can_use_flash_attention

from sweeper import Run

from ..attention.paging import appender, indptr, pools, slots_of
from ..attention.problems import DenseProblem, PagedDecodeProblem, PagedProblem
from . import sdpa

# From this mean length on, a prompt fills a GPU by itself, so a call for each request costs little
# and lets torch use cuDNN, which takes no packed batch.
LONG_PROMPT = 768


@dataclass(frozen=True)
class Part:
    """Some requests: `attend` gives their output rows, once k and v hold the cache's `slots`."""

    slots: Tensor  # [n]
    k: Tensor  # [n,Hkv*D]
    v: Tensor
    attend: Run


def whole(problem: PagedProblem, fold: bool | None = None) -> Run:
    """The whole job in the timed call."""
    parts, append = _parts(problem, nullcontext, fold), _append(problem)
    gather = _gatherer(problem)

    def call() -> Tensor:
        append()
        return _joined([gather(part).attend() for part in parts], problem)

    return Run(call, detail=_detail(parts))


def pregathered(problem: PagedProblem, fold: bool | None = None) -> Run:
    """Attention alone, over K and V that were appended and gathered beforehand."""
    _append(problem)()
    choice = sdpa.cudnn_first if problem.q.is_cuda else nullcontext
    parts = list(map(_gatherer(problem), _parts(problem, choice, fold)))
    return Run(lambda: _joined([part.attend() for part in parts], problem), detail=_detail(parts))


def _parts(problem: PagedProblem, choice: sdpa.Choice, fold: bool | None) -> list[Part]:
    q, kv_lens = problem.q, problem.kv_lens.tolist()
    decoding = len(q) == len(kv_lens)
    if isinstance(problem, PagedDecodeProblem):
        bounds = list(range(len(q) + 1))
    else:
        bounds = problem.q_indptr.tolist()
    q_lens = [stop - start for start, stop in pairwise(bounds)]

    def dense(start: int, stop: int) -> Part:
        """Requests with equally many queries, in one call. Only decoding ones may be ragged."""
        lengths, mask = kv_lens[start:stop], None
        requests = torch.arange(start, stop, device=q.device)[:, None]
        positions = torch.arange(max(lengths), device=q.device)
        if min(lengths) < max(lengths):
            # Fused kernels want a mask's rows aligned to 16 elements.
            positions = torch.arange(max(lengths) + -max(lengths) % 16, device=q.device)
            hidden = positions >= problem.kv_lens[requests]
            mask = (hidden * sdpa.HIDDEN).to(q.dtype)[:, None, None]
            positions = positions.clamp(max=max(lengths) - 1)
        slots = slots_of(problem, requests, positions)
        k, v = _buffers(problem, slots)
        queries = q[bounds[start] : bounds[stop]].view(stop - start, -1, *q.shape[1:])
        run = sdpa.plan(DenseProblem(queries, k, v, True), mask=mask, choice=choice, fold=fold)
        return Part(slots.flatten(), k.view(slots.numel(), -1), v.view(slots.numel(), -1), run)

    if q.is_cuda:
        if decoding or len(set(zip(q_lens, kv_lens, strict=True))) == 1:
            return [dense(0, len(kv_lens))]
        long_prompts = q_lens == kv_lens and len(q) >= LONG_PROMPT * len(q_lens)
        if not long_prompts and _flash_takes(q):
            return [_packed(problem, bounds, max(q_lens), max(kv_lens))]
    return [dense(request, request + 1) for request in range(len(kv_lens))]


def _flash_takes(q: Tensor) -> bool:
    like = q[None, :1].transpose(1, 2)
    params = SDPAParams(like, like, like, None, 0, False, False)
    return q.shape[-1] % 8 == 0 and can_use_flash_attention(params)


def _packed(problem: PagedProblem, bounds: list[int], max_q: int, max_kv: int) -> Part:
    """A ragged batch, unpadded, in one call of the kernel behind torch's `varlen_attn`."""
    q, lengths = problem.q, problem.kv_lens
    q_indptr = lengths.new_tensor(bounds)
    kv_indptr = indptr(lengths)
    requests = torch.repeat_interleave(lengths)
    positions = torch.arange(len(requests), device=q.device) - kv_indptr[requests]
    slots = slots_of(problem, requests, positions)
    k, v = _buffers(problem, slots)

    def call() -> Tensor:
        out: Tensor = torch.ops.aten._flash_attention_forward(
            q, k, v, q_indptr, kv_indptr, max_q, max_kv, 0.0, True, False
        )[0]  # no dropout; causal, aligned bottom-right; no debug mask
        return out

    return Part(slots, k.flatten(1), v.flatten(1), Run(call, detail="flash, packed"))


def _buffers(problem: PagedProblem, slots: Tensor) -> tuple[Tensor, Tensor]:
    shape = (*slots.shape, *problem.k_cache.shape[2:])
    return problem.q.new_empty(shape), problem.q.new_empty(shape)


def _append(problem: PagedProblem) -> Callable[[], None]:
    return appender(problem) if isinstance(problem, PagedDecodeProblem) else lambda: None


def _gatherer(problem: PagedProblem) -> Callable[[Part], Part]:
    k_pool, v_pool = (pool.flatten(1) for pool in pools(problem))

    def gather(part: Part) -> Part:
        torch.index_select(k_pool, 0, part.slots, out=part.k)
        torch.index_select(v_pool, 0, part.slots, out=part.v)
        return part

    return gather


def _joined(outputs: list[Tensor], problem: PagedProblem) -> Tensor:
    return (outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)).reshape(problem.q.shape)


def _detail(parts: list[Part]) -> str:
    kernels = " and ".join(dict.fromkeys(str(part.attend.detail) for part in parts))
    return kernels + ", a call for each request" * (len(parts) > 1)
