"""The libraries themselves on each variant, through the runner and so through the whole check."""

import pytest

pytestmark = pytest.mark.gpu


PEERS = [
    *("flash2", "flash3", "flash4", "xqa", "trtllm_gen", "cudnn_paged", "vllm_triton", "astrai"),
    *("flashinfer_fa2", "flashinfer_fa3", "flashinfer_cuda_cores", "flashinfer_batch"),
]
MLA_PEERS = ["flash3", "flashinfer", "flashmla"]
LENGTHS = "batch=3 context=[2,3000] q_len=300 prefix=[0,2000] page_size=16"
PAGED = f"scenario=paged_decode,paged_prefill {LENGTHS}"
ALL = f"scenario=decode,prefill,paged_decode,paged_prefill {LENGTHS}"
MLA = "scenario=mla_decode batch=3 context=[8,3000] q_len=[1,4] tp=1,8"
SWEEPS = {
    "sinks": f"{ALL} model=gpt_oss_120b tp=4 layers=all",
    "window": f"{ALL} model=gemma3_27b tp=8 window=1024 scale=0.077",
    "chunk": f"{ALL} model=llama3_70b tp=4 chunk=700",
    "softcap": f"{ALL} model=llama3_70b tp=4 softcap=30",
    "v_head_dim": f"{ALL} model=deepseek_v3 tp=32",
    "fp8": f"{PAGED} model=qwen3_32b tp=4 kv_dtype=fp8",
    "fp8_with_sinks": f"{PAGED} model=gpt_oss_120b tp=4 kv_dtype=fp8 sinks=true window=128",
    "fewer_keys": "scenario=prefill model=wan2_14b tp=8 batch=2 q_len=2000 kv_len=77 causal=false",
    "mla": MLA,
    "mla_fp8": f"{MLA} kv_dtype=fp8",
}


def serving(sweep):
    if "mla_decode" in sweep:
        return MLA_PEERS
    dense = ["flash2", "flash3", "flash4", "flashinfer_fa2", "flashinfer_fa3", "astrai"]
    return PEERS if "paged" in sweep else dense


@pytest.mark.parametrize("sweep", SWEEPS.values(), ids=SWEEPS)
def test_a_peer_is_right_on_all_that_it_does_not_decline(cli, sweep):
    rows = cli.sweep(*sweep.split(), f"backends=[{','.join(serving(sweep))}]", device="cuda").rows
    tried = rows[~rows.status.isin(["unavailable", "unsupported"])]
    if tried.empty:
        pytest.skip("; ".join(rows.reason.unique()))
    failed = tried[tried.status != "ok"]
    assert failed.empty, failed[["scenario", "backend", "reason"]].to_csv()
