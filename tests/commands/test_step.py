"""`sweeper step`, on real workers."""

import pandas as pd
import pytest

import sweeper
from sweeper.cli import main
from tests.entries import QUICK

CONFIG = """{"model_type": "gpt_oss", "num_attention_heads": 4, "num_key_value_heads": 2,
"head_dim": 32, "hidden_size": 64, "num_hidden_layers": 3, "sliding_window": 8,
"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}"""
WINDOWLESS = """
from dataclasses import replace
from sweeper.scenarios.backends.sdpa_paged import whole

def prepare(problem):
    return whole(replace(problem, window=None))
"""
WORDS = ("step", "hf_config=tiny.json", "trace=t.csv", "batch=3", "trace_samples=2")


def write_files(cli):
    (cli.cwd / "tiny.json").write_text(CONFIG)
    (cli.cwd / "t.csv").write_text("ContextTokens,GeneratedTokens\n12,4\n20,9\n")
    (cli.cwd / "windowless.py").write_text(WINDOWLESS)


@pytest.fixture(scope="module")
def run(module_cli):
    write_files(module_cli)
    faulty = "{name:windowless,prepare:./windowless.py:prepare,accepts:[window,sinks]}"
    return module_cli.sweep(*WORDS, "tp=2", "prefill_chunk=16", f"backends=[sdpa,{faulty}]")


@pytest.mark.slow
def test_a_backend_that_is_wrong_in_one_group_gets_no_total(run):
    assert run.returncode == 1, run.text
    rows = run.rows
    assert set(rows.status[rows.backend != "windowless"]) == {"ok"}
    faulty = rows[rows.backend == "windowless"]
    assert set(zip(faulty.layer_group, faulty.status, strict=True)) == {
        ("window", "wrong"),
        ("full", "ok"),
    }
    assert "No total for windowless: wrong in the window layers" in run.stdout


@pytest.mark.slow
def test_the_printed_time_is_the_sum_of_the_rows(run):
    rows = run.rows[run.rows.phase == "decode"]
    rows = rows.assign(us=rows.calls * rows.median_us + rows.plan_us.fillna(0))
    attention = rows[rows.backend == "sdpa"].groupby("kv_tokens").us.sum()
    totals = (attention + rows.us[rows.world_size == 2].min()) / 1e3
    line = next(one for one in run.stdout.splitlines() if "decode of 3  sdpa" in one)
    printed = [float(word.rstrip("*").replace(",", "")) for word in line.split()[5:7]]
    assert len(totals) == 2 and printed == pytest.approx([totals.median(), totals.max()], rel=0.006)
    page = (run.out / "report.html").read_text()
    assert page.index("first token") < page.index("paged_decode <span>")


@pytest.mark.slow
def test_it_resumes_and_compares(run, module_cli, tmp_path):
    rows = run.rows
    rows[rows.layer_group != "full"].to_parquet(tmp_path / "results.parquet")
    (tmp_path / "plan.jsonl").write_text((run.out / "plan.jsonl").read_text())
    assert "no total" in module_cli("report", tmp_path).stdout
    resumed = module_cli("resume", tmp_path)
    assert "decode of 3  sdpa" in resumed.stdout and "no total" not in resumed.stdout
    names = ["point_id", "phase", "calls", "terms"]
    before, after = (
        t[names].set_index("point_id").sort_index() for t in (rows, sweeper.load(tmp_path))
    )
    pd.testing.assert_frame_equal(before, after, check_dtype=False)
    assert module_cli("compare", run.out, tmp_path, "--threshold=99999999%").returncode == 0


def test_without_its_ranks_the_attention_still_runs(cli):
    write_files(cli)
    run = cli.sweep("step", "hf_config=tiny.json", "tp=2", "inline=true")
    assert run.returncode == 0, run.text
    assert run.statuses == {
        "sdpa": {"ok"},
        "split": {"unavailable"},
        "scatter_norm": {"unavailable"},
    }
    assert "at tp=2, it needs 2 ranks" in " ".join(run.stdout.split())


def test_it_runs_from_python(cli, monkeypatch):
    write_files(cli)
    monkeypatch.chdir(cli.cwd)
    rows = sweeper.run([*WORDS, *QUICK, "only=decode", "device=cpu"])
    assert set(zip(rows.status, rows.calls, rows.trace, strict=True)) == {
        ("ok", calls, "t.csv") for calls in (1, 2)
    }


def test_help_and_a_scenario(capsys):
    assert main(["step", "--help"]) == 0 and "prefill_chunk" in capsys.readouterr().out
    assert main(["step", "scenario=decode"]) == 2
    assert "leave scenario= out" in capsys.readouterr().err


@pytest.mark.gpu
def test_on_a_gpu_too_few_of_them_cost_only_the_allreduces(cli):
    words = ("step", "model=llama3_405b", "tp=128", "batch=4", "context=300", "backends=[triton]")
    run = cli.sweep(*words, device="cuda")
    assert run.returncode == 0, run.text
    assert set(zip(run.rows.world_size, run.rows.status, strict=True)) == {
        (1, "ok"),
        (128, "unavailable"),
    }
    assert list(run.rows.in_model_us > 0) == list(run.rows.status == "ok")
    assert "it needs 128 GPUs" in " ".join(run.stdout.split())
