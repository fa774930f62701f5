"""Compile the launch that a plan would make on a GPU that is not there.

This replaces Triton's driver, so it runs in a process of its own.
"""

from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from sweeper.scenarios.kernels import attention
from sweeper.scenarios.kernels.attention import checks, chips

TARGETS = {
    "sm90": (GPUTarget("cuda", 90, 32), chips.Chip(132, 227 << 10, 50 << 20, hopper=True)),
    "sm89": (GPUTarget("cuda", 89, 32), chips.Chip(128, 99 << 10, 72 << 20, hopper=False)),
    "gfx942": (GPUTarget("hip", "gfx942", 64), chips.Chip(304, 64 << 10, 4 << 20, hopper=False)),
}


def compile_for(name, kernel, heads):
    """Returns the kernel's module, the shared memory it needs and has, and whether FMAs fuse."""
    target, chip = TARGETS[name]
    driver = SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: name,
        get_current_stream=lambda _: 0,
    )
    triton.runtime.driver.set_active(driver)
    chips.chip_of, checks.INTERPRETED = lambda _: chip, True

    q = torch.empty(2, 16, heads.q, heads.dim, dtype=heads.dtype)
    k = torch.empty(2, 16, heads.kv, heads.dim, dtype=heads.dtype)
    pages = k, k, torch.tensor([[1], [0]]).int(), torch.tensor([16, 3]).int()
    plan = {
        "decode": lambda: attention.plan_decode(q[:, :1], k, k),
        "prefill": lambda: attention.plan_prefill(q, k, k, causal=True),
        "paged_decode": lambda: attention.plan_paged_decode(q[:, 0], *pages, k[:, 0], k[:, 0]),
        "paged_prefill": lambda: attention.plan_paged_prefill(q[:, 0], torch.arange(3), *pages),
    }[kernel]()
    compiled = plan.kernel.warmup(grid=plan.grid, **plan.arguments)
    return SimpleNamespace(
        module=plan.kernel.__module__.rpartition(".")[2],
        shared_bytes=compiled.metadata.shared,
        room=chip.shared_bytes,
        fused=compiled.metadata.enable_fp_fusion,
    )
