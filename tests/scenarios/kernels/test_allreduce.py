"""Our all-reduce kernels without a GPU: in the interpreter, and compiled ahead of time."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.compiler import ASTSource  # noqa: E402

from sweeper.scenarios.kernels import NotSupported, symm_workspace  # noqa: E402
from sweeper.scenarios.kernels.allreduce import plan_allreduce  # noqa: E402
from sweeper.scenarios.kernels.allreduce_rmsnorm import plan_allreduce_rmsnorm  # noqa: E402

# One rounding of the result; the interpreter truncates to bf16 where a GPU rounds.
TOLERANCES = {"torch.float16": 5e-4, "torch.bfloat16": 8e-3, "torch.float32": 1e-6}
TARGETS = {"sm90": GPUTarget("cuda", 90, 32), "gfx942": GPUTarget("hip", "gfx942", 64)}
POINTERS = {torch.float16: "*fp16", torch.bfloat16: "*bf16", torch.float32: "*fp32"}


@pytest.fixture(scope="module")
def interpreted(pytestconfig):
    script = Path(__file__).with_name("allreduce_interpreted.py")
    path = os.pathsep.join([str(pytestconfig.rootpath), *sys.path])
    finished = subprocess.run(
        [sys.executable, script, "1", "2", "6"],
        env={**os.environ, "TRITON_INTERPRET": "1", "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


@pytest.mark.slow
@pytest.mark.parametrize("ranks", ["1", "2", "6"])
def test_racing_ranks_get_the_right_result_and_the_same_bits(interpreted, ranks):
    seen = interpreted[ranks]
    assert [len(calls) for calls in seen] == [12] * int(ranks)
    for calls in zip(*seen, strict=True):
        assert all(call["error"] < TOLERANCES[call["dtype"]] for call in calls), calls
        assert len({call["bits"] for call in calls}) == 1


@pytest.fixture
def workspace(monkeypatch):
    """Makes rank 0's workspace in the CPU's memory: enough to plan a launch, not to run it."""
    monkeypatch.setattr(symm_workspace, "INTERPRETED", True)

    def make(ranks, max_bytes=4 << 20):
        size = symm_workspace.size_of(max_bytes, ranks, 132)
        return symm_workspace.Workspace.over([torch.zeros(size, dtype=torch.uint8)] * ranks, 0, 132)

    return make


def compile_launch(launch, target):
    """Compile as a launch would: pointers are aligned, and so are integers that divide by 16."""
    signature, constants, attributes = {}, {}, {}

    def type_of(value, path):
        if isinstance(value, tuple):
            return tuple(type_of(item, (*path, i)) for i, item in enumerate(value))
        if isinstance(value, torch.Tensor) or (value and value % 16 == 0):
            attributes[path] = [["tt.divisibility", 16]]
        if isinstance(value, torch.Tensor):
            return POINTERS.get(value.dtype, "*i64")
        return "fp32" if isinstance(value, float) else "i32"

    for index, param in enumerate(launch.kernel.params):
        value = launch.arguments[param.name]
        signature[param.name] = "constexpr" if param.is_constexpr else type_of(value, (index,))
        if param.is_constexpr:
            constants[param.name] = value
    source = ASTSource(launch.kernel, signature, constants, attributes)
    options = {name: launch.arguments[name] for name in ("num_warps", "enable_fp_fusion")}
    return triton.compile(source, target, options)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("fused", "ranks", "dtype", "hidden"),
    [
        (False, 8, torch.float16, 8192),
        (False, 6, torch.float32, 8192),
        (True, 8, torch.bfloat16, 8192),
        (True, 1, torch.bfloat16, 5376),
    ],
)
def test_compiles_with_full_width_accesses(workspace, target, fused, ranks, dtype, hidden):
    x = torch.empty(128, hidden, dtype=dtype)
    if fused:
        plan = plan_allreduce_rmsnorm(x, x, x[0], 1e-6, workspace(ranks))
    else:
        plan = plan_allreduce(x, workspace(ranks))
    kernel = compile_launch(plan.launch, TARGETS[target])
    assert kernel.metadata.shared < 64 << 10
    if target == "sm90":
        ptx = kernel.asm["ptx"]
        narrow = set(re.findall(r"\b(?:ld|st)\.global\.(?!v4)\S+", ptx))
        assert narrow <= {"ld.global.b64", "st.global.b64"}  # the count of calls
        assert ("sys.release" in ptx and "sys.acquire" in ptx) == (ranks > 1)


@pytest.mark.parametrize(
    ("x", "reason"),
    [
        (torch.zeros(8, dtype=torch.int32), "needs fp16, bf16 or fp32"),
        (torch.zeros(8, 8).T, "contiguous"),
        (torch.zeros(0), "not empty"),
        (torch.zeros(257), "1028 bytes do not fit in a workspace for 1024"),
    ],
)
def test_declines_a_message(workspace, x, reason):
    with pytest.raises(NotSupported, match=reason):
        plan_allreduce(x, workspace(2, max_bytes=1024))


@pytest.mark.parametrize(
    ("hidden", "residual", "weight", "reason"),
    [
        (8, torch.zeros(1, 8), torch.zeros(8), r"\[tokens, hidden\]"),
        (8, torch.zeros(2, 8), torch.zeros(8).half(), "weight must be"),
        (65536, torch.zeros(2, 65536), torch.zeros(65536), "hidden 65536 is over"),
    ],
)
def test_declines_a_norm(workspace, hidden, residual, weight, reason):
    with pytest.raises(NotSupported, match=reason):
        plan_allreduce_rmsnorm(torch.zeros(2, hidden), residual, weight, 1e-6, workspace(2))
