"""Compile the launches that a plan would make on a GPU that is not there.

This replaces Triton's driver, so it runs in a process of its own.
"""

import re
import subprocess
import tempfile
from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget

from sweeper.scenarios.kernels.attention import checks, chips
from sweeper.scenarios.kernels.attention.schedule import Schedule
from sweeper.scenarios.kernels.launch import Launch
from tests.scenarios.kernels.attention_variant_trials import prepared

TARGETS = {
    "sm90": (GPUTarget("cuda", 90, 32), chips.Chip(132, 227 << 10, 50 << 20, hopper=True)),
    "sm89": (GPUTarget("cuda", 89, 32), chips.Chip(128, 99 << 10, 72 << 20, hopper=False)),
    "gfx942": (
        GPUTarget("hip", "gfx942", 64),
        chips.Chip(304, 64 << 10, 4 << 20, hopper=False, warp_size=64),
    ),
}


def compiled_for(name, scenario, **given):
    """The path that the backend takes for a case of `scenario`, and its compiled kernels."""
    target, chip = TARGETS[name]
    driver = SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: name,
        get_current_stream=lambda _: 0,
    )
    triton.runtime.driver.set_active(driver)
    chips.chip_of, checks.INTERPRETED = lambda _: chip, True
    # No schedule is written here, so a dense plan would find nothing split and have no merge.
    Schedule.most_parts_now = lambda step: step.config.workers
    compiled = []
    Launch.__call__ = lambda it: compiled.append(it.kernel.warmup(grid=it.grid, **it.arguments))

    lengths = {"q_len": 300} if "prefill" in scenario else {"context": 300}
    _, run = prepared("cpu", scenario, **{"batch": 2} | lengths | given)
    run()
    return run.call.path, compiled


def resources(name, scenario, **given):
    """What the kernels need there, at most."""
    path, compiled = compiled_for(name, scenario, **given)
    return SimpleNamespace(
        path=path,
        shared_bytes=max(one.metadata.shared for one in compiled),
        room=TARGETS[name][1].shared_bytes,
        spilled_bytes=max(map(_spilled_bytes, compiled)),
        fused=all(one.metadata.enable_fp_fusion for one in compiled),
    )


def _spilled_bytes(compiled):
    """Of each thread."""
    if "amdgcn" in compiled.asm:
        return 4 * int(re.search(r"vgpr_spill_count: *(\d+)", compiled.asm["amdgcn"])[1])
    with tempfile.NamedTemporaryFile(suffix=".cubin", buffering=0) as cubin:
        cubin.write(compiled.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name]
        report = subprocess.check_output(command, text=True)
    return int(re.search(r"STACK:(\d+)", report)[1])
