"""A one-shot all-reduce, the residual's addition and RMSNorm, in one launch."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import NotSupported
from .launch import Launch
from .symm_barrier import stage, total
from .symm_workspace import Call, Workspace

MAX_HIDDEN = 32768  # a token must fit in one program's registers


def plan_allreduce_rmsnorm(
    x: Tensor,  # [tokens, hidden]
    residual: Tensor,  # [tokens, hidden]; may differ between ranks
    weight: Tensor,  # [hidden]
    eps: float,
    workspace: Workspace,
) -> Call[tuple[Tensor, Tensor]]:
    """Each call returns `(normed, residual_out)`, read afresh. A graph can capture it."""
    exchange = workspace.arguments(x)
    if x.ndim != 2 or residual.shape != x.shape or weight.shape != x.shape[1:]:
        raise NotSupported("x and residual must be [tokens, hidden], and weight [hidden]")
    for name, other in ("residual", residual), ("weight", weight):
        if other.dtype != x.dtype or other.device != x.device or not other.is_contiguous():
            raise NotSupported(f"{name} must be contiguous, with the dtype and device of x")
    tokens, hidden = x.shape
    if hidden > MAX_HIDDEN:
        raise NotSupported(f"hidden {hidden} is over {MAX_HIDDEN}")
    normed, residual_out = torch.empty_like(x), torch.empty_like(x)
    block = triton.next_power_of_2(hidden)
    launch = Launch(
        allreduce_rmsnorm_kernel,
        workspace.grid(tokens),
        x.device,
        x=x,
        residual=residual,
        weight=weight,
        out=normed,
        residual_out=residual_out,
        elements=x.numel(),
        eps=float(eps),
        HIDDEN=hidden,
        BLOCK=block,
        num_warps=min(max(block // 256, 1), 16),
        **exchange,
    )
    return Call(launch, (normed, residual_out))


@triton.jit(do_not_specialize=["rank"])
def allreduce_rmsnorm_kernel(
    x: tl.tensor,
    residual: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,  # normed
    residual_out: tl.tensor,
    elements: tl.tensor,
    eps: tl.tensor,
    staging: tl.tuple,
    flags: tl.tuple,
    calls: tl.tensor,
    capacity: tl.tensor,
    rank: tl.tensor,
    HIDDEN: tl.constexpr,
    BLOCK: tl.constexpr,
    PROGRAMS: tl.constexpr,
    PADDED_PROGRAMS: tl.constexpr,
    PADDED_RANKS: tl.constexpr,
) -> None:
    base = 0
    if len(staging) > 1:
        base = stage(
            x, staging, flags, calls, capacity, rank, elements, HIDDEN,
            BLOCK, PROGRAMS, PADDED_PROGRAMS, PADDED_RANKS,
        )  # fmt: skip
    columns = tl.arange(0, BLOCK)
    mask = columns < HIDDEN
    gain = tl.load(weight + columns, mask)
    start = tl.program_id(0).to(tl.int64) * HIDDEN
    while start < elements:
        offsets = start + columns
        token = total(staging, base + offsets, mask)
        token += tl.load(residual + offsets, mask, other=0.0).to(tl.float32)
        tl.store(residual_out + offsets, token, mask)
        scale = tl.rsqrt(tl.sum(token * token) / HIDDEN + eps)
        tl.store(out + offsets, token * scale * gain.to(tl.float32), mask)
        start += tl.num_programs(0) * HIDDEN
