"""Stock PyTorch on each variant, where it takes other kernels than on a CPU."""

import random

import pytest

from sweeper.config.overrides import literal
from sweeper.scenarios.backends import sdpa, sdpa_paged
from tests.scenarios.attention.support import SCENARIOS, case, random_case
from tests.scenarios.attention.test_gpu import graphed
from tests.scenarios.attention.test_variants import FAULTS, entry

pytestmark = pytest.mark.gpu

LENGTHS = "batch=3 context=[2,20k] q_len=300 prefix=[0,9000] page_size=16"
PAGED = f"scenario=paged_decode,paged_prefill {LENGTHS}"
ALL = f"scenario=decode,prefill,paged_decode,paged_prefill {LENGTHS}"
SWEEPS = {
    "gpt_oss": f"{ALL} model=gpt_oss_120b tp=8 layers=all",
    "gemma2": f"{ALL} model=gemma2_9b tp=8 layers=all",
    "gemma3": f"{ALL} model=gemma3_27b tp=8 layers=all",
    "chunk": f"{ALL} model=llama3_70b tp=8 chunk=8k",
    "v_head_dim": f"{ALL} model=deepseek_v3 tp=32",
    "fp8": f"{PAGED} model=qwen3_32b tp=8 kv_dtype=fp8",
    "fewer_keys": "scenario=prefill model=wan2_14b tp=8 batch=2 q_len=2000 kv_len=77 causal=false",
    "mla": "scenario=mla_decode tp=8 batch=3 context=[8,20k] q_len=[1,4] kv_dtype=[auto,fp8]",
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_sdpa_can_be_captured_with_any_combination(name):
    prepare = sdpa.dense if name in ("decode", "prefill") else sdpa_paged.whole
    for seed in range(12):
        given = random_case(name, random.Random(seed), longest=700)
        print(given)
        case(name, "cuda", **given).verify(graphed(prepare))


@pytest.mark.parametrize("sweep", SWEEPS.values(), ids=SWEEPS)
def test_sdpa_passes_the_whole_check_in_a_graph(cli, sweep):
    rows = cli.sweep(*sweep.split(), "backends=[sdpa]", "l2=warm", device="cuda").rows
    assert set(rows.status) == {"ok"}, list(rows.reason.dropna())


def test_at_128k_keys_each_misreading_is_wrong_and_16_bit_torch_is_not(cli):
    faults = [(variant, name) for variant, names in FAULTS for name in names]
    shape = {"kv_lens": [2**17 - 100, 3000], "page_size": 16}
    shapes = [shape | variant | {"label": names[0]} for variant, names in FAULTS]
    entries = [entry("in_16_bits"), *(entry("backend", name, fault=name) for _, name in faults)]
    rows = cli.sweep(
        *("scenario=paged_decode", f"shapes={literal(shapes)}", f"backends={literal(entries)}"),
        *("model=llama3_70b", "tp=8", "mode=eager", "check_only=true", "timing.max_time=0.01"),
        device="cuda",
    ).rows
    tried = rows[rows.status != "unsupported"]
    assert list(tried.status[tried.backend == "in_16_bits"]) == ["ok"] * len(FAULTS)
    assert set(tried.backend[tried.status == "wrong"]) == {name for _, name in faults}
    assert set(tried.backend[tried.status == "ok"]) == {"in_16_bits"}
