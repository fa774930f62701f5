"""The scenarios that span ranks, with all ranks on one GPU: good for results, not for times."""

import pytest
import torch

pytestmark = pytest.mark.gpu

SWEEPS = {
    "allreduce": ["backends=[torch,triton,symm_one_shot,symm_two_shot]", "size=3MiB"],
    "allreduce_rmsnorm": ["backends=[split,triton]", "shapes=[{tokens:200}]"],
    "ulysses": ["backends=[sdpa]", "model=qwen2_7b", "seq_len=1001"],
}


@pytest.mark.parametrize("ranks", [2, 8])
@pytest.mark.parametrize("scenario", SWEEPS)
def test_ranks_that_share_a_gpu_pass_eagerly_and_in_a_graph(cli, scenario, ranks):
    words = [f"scenario={scenario}", f"nproc={ranks}", "share_gpu=true", "mode=eager,graph"]
    finished = cli.sweep(*words, "dtype=bf16", "timeout=120", *SWEEPS[scenario], device="cuda")
    rows = finished.rows
    assert set(rows.status) == {"ok"}, finished.text
    assert set(rows["mode"]) == {"eager", "graph"}
    if torch.cuda.device_count() < ranks:
        assert rows.shared_gpu.all()
        assert all("shar" in " ".join(warnings) for warnings in rows.warnings)
        assert "is fastest" not in finished.stdout
