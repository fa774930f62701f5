"""Every attention scenario, through the command line."""

import json
import shlex
from importlib.resources import files

import pytest
import yaml

KERNEL_SCENARIOS = ["decode", "prefill", "paged_decode", "paged_prefill"]


@pytest.fixture(scope="module")
def smoke(module_cli):
    scenarios = ",".join([*KERNEL_SCENARIOS, "sdpa_layouts"])
    return module_cli.sweep(f"scenario={scenarios}", "preset=small", "backends=all")


@pytest.mark.parametrize("name", [*KERNEL_SCENARIOS, "sdpa_layouts"])
def test_on_a_cpu_sdpa_runs_and_gpu_libraries_are_unavailable(smoke, name):
    assert smoke.returncode == 0, smoke.text
    rows = smoke.rows.query(f"scenario == '{name}'")
    ran = rows.query("status == 'ok'")
    others = (
        {"sdpa_pregathered"} if "paged" in name else {"sdpa_flash", "sdpa_math", "sdpa_expanded"}
    )
    assert set(ran.backend) == {"sdpa", *others}
    assert (ran.rel_error < 0.01).all()
    assert (ran.flops > 0).all()
    assert set(rows.drop(ran.index).status) == {"unavailable"}
    assert {"triton", "flashinfer", "astrai", "flash2", "flash3", "flash4"} <= set(rows.backend)


def test_rows_keep_their_lengths(smoke):
    rows = smoke.rows.query("backend == 'sdpa' and batch == 4").set_index("scenario")
    assert list(rows.kv_lens["paged_decode"]) == [32, 42, 53, 64]
    assert rows.kv_tokens["paged_decode"] == 191
    assert list(rows.q_lens["paged_prefill"]) == [8, 10, 13, 16]


def test_sdpa_layouts_is_one_of_two_ranks_of_the_video_model(smoke):
    rows = smoke.rows.query("scenario == 'sdpa_layouts' and backend == 'sdpa'")
    assert set(zip(rows.q_heads, rows.tp, rows.causal, strict=True)) == {(28, 2, False)}
    assert len(rows) == len(set(zip(rows.layout, rows.l2, strict=True))) == 4
    token_stride = {row.layout: json.loads(row.strides)["q"][1] for row in rows.itertuples()}
    assert token_stride == {"fused_qkv": 3 * 28 * 128, "bhsd": 128}


def test_a_traced_row_reruns_as_the_same_point(cli):
    (cli.cwd / "lengths.txt").write_text("7\n30\n2\n")
    words = ("scenario=paged_decode,paged_prefill", "trace=lengths.txt", "batch=2")
    rows = cli.sweep(*words, "backends=[sdpa]", "inline=true").rows.set_index("scenario")
    assert list(rows.kv_lens["paged_decode"]) == list(rows.q_lens["paged_prefill"]) == [7, 30]
    words = shlex.split(rows.rerun["paged_prefill"])
    given = [word for word in words if "=" in word and not word.startswith(("device", "timing"))]
    assert list(cli.sweep(*given, "inline=true").rows.point_id) == [rows.point_id["paged_prefill"]]


def test_a_request_of_length_0_is_refused_by_name(cli):
    refused = cli("scenario=paged_decode", "kv_lens=[4,0,2]")
    assert refused.returncode == 2
    assert "kv_lens" in refused.text
    assert "request" in refused.text


@pytest.mark.slow
def test_our_kernels_serve_all_four_in_the_interpreter(cli):
    pytest.importorskip("triton")
    entry = yaml.safe_load(
        files("sweeper.conf").joinpath("backend/triton_attention.yaml").read_text()
    )
    del entry["triton"]["device"]
    (cli.cwd / "conf/backend").mkdir(parents=True)
    (cli.cwd / "conf/backend/anywhere.yaml").write_text(yaml.safe_dump(entry))
    swept = cli.sweep(
        f"scenario={','.join(KERNEL_SCENARIOS)}",
        "dtype=fp16,fp32",
        *("model.q_heads=4", "model.kv_heads=2", "model.head_dim=32"),
        *("batch=2", "context=20", "q_len=9"),
        "backends=[triton]",
        "+env.TRITON_INTERPRET=1",
    )
    rows = swept.rows
    assert list(rows.query("dtype == 'fp16'").status) == ["ok"] * 4, list(rows.reason)
    assert list(rows.query("dtype == 'fp32'").status) == ["unsupported"] * 4
