"""A one-shot all-reduce: every rank reads all ranks' messages and adds them, in one launch.

Each rank pulls n - 1 whole messages, against 2(n - 1)/n for a ring, so it is for small ones.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import Launch
from .symm_barrier import stage, total
from .symm_workspace import Call, Workspace

WARPS = 16
LOAD_BYTES = WARPS * 32 * 16  # a program's, when each thread makes one full-width load


def plan_allreduce(x: Tensor, workspace: Workspace) -> Call[Tensor]:
    """Each call returns the sum of all ranks' `x`, read afresh. A graph can capture it."""
    exchange, out = workspace.arguments(x), torch.empty_like(x)
    # Small tiles spread a small message over more programs; large ones keep more loads in flight.
    block = (LOAD_BYTES if x.nbytes <= 1 << 20 else 2 * LOAD_BYTES) // x.element_size()
    launch = Launch(
        allreduce_kernel,
        workspace.grid(triton.cdiv(x.numel(), block)),
        x.device,
        x=x,
        out=out,
        elements=x.numel(),
        BLOCK=block,
        num_warps=WARPS,
        **exchange,
    )
    return Call(launch, out)


@triton.jit(do_not_specialize=["rank"])
def allreduce_kernel(
    x: tl.tensor,
    out: tl.tensor,
    elements: tl.tensor,
    staging: tl.tuple,
    flags: tl.tuple,
    calls: tl.tensor,
    capacity: tl.tensor,
    rank: tl.tensor,
    BLOCK: tl.constexpr,
    PROGRAMS: tl.constexpr,
    PADDED_PROGRAMS: tl.constexpr,
    PADDED_RANKS: tl.constexpr,
) -> None:
    base = 0
    if len(staging) > 1:
        base = stage(
            x, staging, flags, calls, capacity, rank, elements, BLOCK,
            BLOCK, PROGRAMS, PADDED_PROGRAMS, PADDED_RANKS,
        )  # fmt: skip
    start = tl.program_id(0).to(tl.int64) * BLOCK
    while start < elements:
        offsets = start + tl.arange(0, BLOCK)
        mask = offsets < elements
        tl.store(out + offsets, total(staging, base + offsets, mask), mask)
        start += tl.num_programs(0) * BLOCK
