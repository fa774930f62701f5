"""The worked example: its kernel is right, and its gate stops a change that breaks it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sweeper
from tests.conftest import ROOT, environment
from tests.repositories import commit_all


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_gate_fails_a_change_of_options_that_makes_the_kernel_wrong(tmp_path, device):
    project = Path(shutil.copytree(ROOT / "examples/decode", tmp_path / "repository/decode"))
    commit = commit_all(project.parent)
    for file, old, new in (
        ("conf/experiment/kernel.yaml", "[64, 128], warps: [4, 8]", "[32]"),
        ("kernel.py", "range(0, keys, BLOCK_N)", "range(0, keys, max(BLOCK_N, 64))"),
    ):
        (project / file).write_text((project / file).read_text().replace(old, new))

    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    words = [f"device={device}", "timing.max_time=0.01"]
    if device == "cpu":
        words += ["env.TRITON_INTERPRET=1", "model.kv_heads=1", "batch=1", "timeout=600"]
    command = [project / "gate.sh", "HEAD", *words]
    done = subprocess.run(command, env=environment(env), capture_output=True, text=True)
    assert done.returncode == 1 and "no longer ok" in done.stdout, done.stdout + done.stderr

    base, new = (sweeper.load(*project.glob(f"outputs/*/{name}")) for name in ("base", "new"))
    assert set(base.status) == {"ok"} and base.backend.nunique() == 5
    assert set(new.status[new.backend != "sdpa"]) == {"wrong"}
    assert {*base.git_commit, *new.git_commit} == {commit}
    assert base.git_clean.all() and not new.git_clean.any()
