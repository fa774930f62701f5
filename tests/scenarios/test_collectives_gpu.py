"""The scenarios that span ranks, with all ranks on one GPU: good for results, not for times."""

import pytest
import torch

from tests.entries import backends
from tests.scenarios.planted import planted

pytestmark = pytest.mark.gpu

SWEEPS = {
    "allreduce": ["backends=[torch,triton,symm_one_shot,symm_two_shot]", "size=3MiB"],
    "allreduce_rmsnorm": ["backends=[split,triton]", "shapes=[{tokens:200}]"],
    "ulysses": ["backends=[sdpa]", "model=qwen2_7b", "seq_len=1001"],
    "ring": ["backends=[sdpa,triton]", "model=qwen2_7b", "seq_len=1001", "causal=[true,false]"],
    "links": ["size=[8,3MiB]"],
}


@pytest.mark.parametrize("ranks", [2, 8])
@pytest.mark.parametrize("scenario", SWEEPS)
def test_ranks_that_share_a_gpu_pass_eagerly_and_in_a_graph(cli, scenario, ranks):
    words = [f"scenario={scenario}", f"nproc={ranks}", "share_gpu=true", "mode=eager,graph"]
    finished = cli.sweep(*words, "dtype=bf16", "timeout=120", *SWEEPS[scenario], device="cuda")
    rows = finished.rows
    assert set(rows.status) == {"ok"}, finished.text
    assert set(rows["mode"]) == {"eager", "graph"}
    assert all(len(addresses) == ranks for addresses in rows.pci_address_by_rank)
    assert all(uuid.startswith("GPU-") for uuid in rows.gpu_uuid_by_rank[0])
    if torch.cuda.device_count() < ranks:
        assert rows.shared_gpu.all()
        assert all("shar" in " ".join(warnings) for warnings in rows.warnings)
        assert "is fastest" not in finished.stdout


@pytest.mark.parametrize("ranks", [2, 8])
def test_experts_that_share_a_gpu(cli, ranks):
    words = ["scenario=moe_all_to_all", f"nproc={ranks}", "share_gpu=true", "model.experts=61"]
    listed = backends({"name": "torch"}, planted("moe", "last_row_lost"))
    finished = cli.sweep(*words, "tokens=37", "skew=[0,1]", listed, "timeout=120", device="cuda")
    assert finished.statuses == {"torch": {"ok"}, "last_row_lost": {"wrong"}}, finished.text
