"""The `triton` backend, as the runner uses it."""

from pathlib import Path

import pytest
import yaml

pytest.importorskip("triton")

from tests.entries import backends

ENTRY = Path(__file__).parents[3] / "conf/backend/triton_attention.yaml"
SMALL = "model.q_heads=4 model.kv_heads=2 model.head_dim=32 model.v_head_dim=16"
EVERY_VARIANT = f"{SMALL} window=21 chunk=32 softcap=20 sinks=true scale=0.3"


def assert_all_ok(finished):
    rows = finished.rows
    assert set(rows.status) == {"ok"}, finished.text


@pytest.mark.gpu
@pytest.mark.parametrize(
    "words",
    [
        "scenario=paged_prefill model=[gpt_oss_120b,llama4_scout] q_len=700 prefix=8000",
        "scenario=paged_prefill model=[gemma3_27b,qwen3_32b] q_len=700 prefix=900 kv_dtype=fp8",
        "scenario=paged_decode model=[gpt_oss_120b,qwen3_32b] context=5000 kv_dtype=[auto,fp8]",
        "scenario=prefill model=[gemma3_27b,deepseek_v3] q_len=1500",
        "scenario=mla_decode model=deepseek_v3 context=5000 q_len=2 kv_dtype=[auto,fp8]",
        "scenario=decode model=[gemma2_9b,gpt_oss_120b] context=5000",
    ],
)
def test_served_models_pass_the_check(cli, words):
    common = "batch=3", "tp=8", "layers=all", "backends=[triton]", "check_only=true"
    assert_all_ok(cli.sweep(*words.split(), *common, device="cuda"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        f"scenario=paged_prefill {EVERY_VARIANT} q_len=9 prefix=50 kv_dtype=fp8",
        f"scenario=paged_decode {EVERY_VARIANT} context=59 kv_dtype=fp8",
        "scenario=mla_decode model=deepseek_v3 tp=32 context=20 q_len=2 kv_dtype=fp8",
    ],
)
def test_variants_pass_the_check_in_the_interpreter(cli, words):
    shipped = yaml.safe_load(ENTRY.read_text())["triton"]
    prepare = shipped["prepare"][words.split()[0].removeprefix("scenario=")]
    on_cpu = backends({"name": "ours", "prepare": prepare, "accepts": shipped["accepts"]})
    words = *words.split(), "batch=1", on_cpu, "check_only=true"
    assert_all_ok(cli.sweep(*words, env={"TRITON_INTERPRET": "1"}))


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["scenario=prefill q_len=20", "scenario=decode context=20"])
def test_the_options_of_the_kernels_can_be_swept(cli, shape):
    prepare = yaml.safe_load(ENTRY.read_text())["triton"]["prepare"]["dense_attention"]
    words = *shape.split(), "model.q_heads=2", "model.kv_heads=1", "model.head_dim=16"
    words += "batch=1", "options.block_n=16,48", "check_only=true"
    on_cpu = backends({"name": "ours", "prepare": prepare})
    rows = cli.sweep(*words, on_cpu, env={"TRITON_INTERPRET": "1"}).rows.set_index("backend")
    assert rows.status["ours[block_n=16]"] == "ok"
    assert "block_n must be one of" in rows.reason["ours[block_n=48]"]


@pytest.mark.gpu
def test_the_schedule_is_timed_in_a_graph_or_eagerly_as_the_calls_are(cli):
    words = "scenario=paged_decode,paged_prefill", "batch=2", "context=300", "q_len=20"
    finished = cli.sweep(*words, "mode=graph,eager", "backends=[triton]", device="cuda")
    assert_all_ok(finished)
    assert list(finished.rows.plan_us > 0) == [True] * 4
