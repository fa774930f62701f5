"""A step's sums, on real plans whose points are given known times."""

import re
from importlib.resources import files

import pyarrow.parquet as pq
import pytest
import yaml

from sweeper.cli import main
from sweeper.launch.rows import Device, make_row
from sweeper.reporting.analysis.step import engines
from sweeper.reporting.analysis.step.sums import steps
from sweeper.results.point import Failure, PointResult, Provenance, Times
from sweeper.results.schema import to_table
from tests.planning import plan, write

GPT_OSS = "model=gpt_oss_20b tp=2 batch=4 context=1000 prefill_chunk=400"
# Microseconds in the window layers, in the full ones, and of planning.
ATTENTION = {"triton": (10, 40, 5), "xqa": (30, 20, None), "vllm_triton": (15, 50, None)}
ALLREDUCE = {"scatter_norm": 1, "split": 3, "trtllm_allreduce": 2}  # for each token


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def known_time(backend, case):
    if "tokens" in case.params:
        return ALLREDUCE.get(backend, 9) * case.params["tokens"], None
    window, full, planning = ATTENTION.get(backend, (100, 100, None))
    return window if case.params.get("window") else full, planning


def measured(words=GPT_OSS, time=known_time, gpu="9.0", backends=(*ATTENTION, *ALLREDUCE)):
    """`time` gives a point's median and its planning, or a Failure."""
    whole = plan(f"scenario=step backends=[{','.join(backends)}] {words}")
    device, rows = Device(Provenance("H100", "0.2.0", "", "{}", compute_capability=gpu)), []
    for case in whole.cases:
        for point, place in case.points.items():
            found = time(whole.jobs[case.job].backends[place].name, case)
            if isinstance(found, Failure):
                result = PointResult(found)
            else:
                result = PointResult(times=Times([found[0]] * 3, [], 1, 1, {}), plan_us=found[1])
            rows.append(make_row(whole, case, point, result, device))
    return to_table(rows).to_pylist()


def failing(when, status="unsupported"):
    return lambda name, case: Failure(status, "no") if when(name, case) else known_time(name, case)


@pytest.fixture
def report(tmp_path, capsys):
    def report(rows, *options):
        pq.write_table(to_table(rows), tmp_path / "rows.parquet")
        assert main(["report", "rows.parquet", *options]) == 0
        return " ".join(capsys.readouterr().out.split())

    return report


def medians(step):
    return {name: total.median for name, total in step.totals.items()}


def test_layers_multiply_planning_counts_once_and_chunks_add_up():
    decode, prefill = steps(measured())
    attention = {"triton": 12 * 50 + 2 * 5, "xqa": 12 * 50, "vllm_triton": 12 * 65}
    assert medians(decode) == {name: time + 48 * 4 for name, time in attention.items()}
    del attention["xqa"]
    assert medians(prefill) == {name: 3 * time + 48 * 1000 for name, time in attention.items()}
    assert decode.cache_bytes == [4 * 12 * (128 + 1000) * 4 * 64 * 2 * 2]


def test_the_time_in_a_model_counts_where_a_row_has_one(report):
    rows = [
        r | {"in_model_us": r["median_us"] + (9 if r["backend"] == "xqa" else -1)}
        for r in measured()
    ]
    decode = steps(rows)[0]
    assert medians(decode)["xqa"] == 12 * 50 + 24 * 9 + 48 * 4
    assert [*decode.totals] == ["triton", "vllm_triton", "xqa"]
    assert "decode of 4 xqa 1.01 1.01 46% 35% 19% - 0.792" in report(rows)


def test_the_best_mix_takes_a_backend_for_each_group():
    best = steps(measured())[0].best
    assert best.attention == {"window": "triton", "full": "xqa"}
    assert best.median == 12 * 10 + 5 + 12 * 20 + 48 * 4


def test_each_sample_is_summed_from_its_own_shapes(tmp_path):
    write("t.txt", "10\n40\n70\n", tmp_path)
    words = "model.layers=2 tp=2 trace=t.txt batch=1 prefill_chunk=32"
    rows = measured(words, lambda _, c: (c.params.get("tokens") or c.params["kv_lens"][0], None))
    decode, prefill = steps(rows)
    assert decode.best.by_sample == [2 * keys + 4 for keys in (10, 10, 40, 70, 70)]
    chunks = [[10], [10], [32, 40], [32, 64, 70], [32, 64, 70]]
    assert prefill.best.by_sample == [2 * sum(keys) + 4 * keys[-1] for keys in chunks]


def test_a_point_that_several_settings_or_both_phases_share_counts_in_each():
    rows = measured("model.layers=1 tp=2 batch=8 context=8,16 prefill_chunk=8 kv_dtype=auto,fp8")
    assert len({row["shape_id"] for row in rows if row["world_size"] == 2}) == 1
    totals = [(step.term.setting["context"], medians(step)["vllm_triton"]) for step in steps(rows)]
    assert sorted(totals) == [(8, 66)] * 4 + [(16, 66)] * 2 + [(16, 132)] * 2


def test_two_models_of_one_name_are_not_added_up(tmp_path):
    for name, heads in ("a", 4), ("b", 8):
        write(f"{name}/m.json", f'{{"n_head": {heads}, "n_embd": 64, "n_layer": 2}}', tmp_path)
    rows = measured("hf_config=a/m.json,b/m.json batch=1 only=decode")
    assert [medians(step)["xqa"] for step in steps(rows)] == [40, 40]


def test_a_backend_that_misses_a_group_has_no_total_but_may_be_in_the_mix(report):
    rows = measured(time=failing(lambda name, case: name == "xqa" and case.params["window"]))
    decode = steps(rows)[0]
    assert "xqa" not in decode.totals and decode.best.attention["full"] == "xqa"
    assert "No total for xqa: unsupported in the window layers: no" in report(rows)


def test_no_missing_row_makes_a_total_smaller(tmp_path):
    write("t.txt", "10\n40\n70\n", tmp_path)
    rows = measured(
        "model=gpt_oss_20b tp=2 trace=t.txt batch=2 prefill_chunk=32", backends=["triton"]
    )
    whole = {step.term.phase: step for step in steps(rows)}
    for missing in rows:
        step = next(
            s
            for s in steps([r for r in rows if r is not missing])
            if s.term.phase == missing["phase"]
        )
        if missing["world_size"] == 1:
            assert not step.totals and step.best is None
        else:
            assert step.allreduces == [
                cost
                for cost in whole[step.term.phase].allreduces
                if cost.backend != missing["backend"]
            ]
    assert [medians(step) for step in steps(rows + rows)] == [*map(medians, whole.values())]


def test_a_bound_has_no_total(report):
    rows = measured(backends=["xqa", "xqa_preappended"])
    assert [*steps(rows)[0].totals] == ["xqa"]
    assert "No total for xqa_preappended: only an exact backend" in report(rows)


def test_the_report_opens_with_the_answer(report):
    text = report(measured())
    answer = text[: text.index("What is in the sum")]
    assert answer.startswith("step on H100")
    assert "2 decode of 4 0.557 0.557 window: triton, full: xqa scatter_norm, 34%" in answer
    assert "52.9 MiB" in answer and "2 first token 49.8 49.8 triton scatter_norm, 96%" in answer
    assert "2 decode of 4 triton 0.802 0.802 15% 60% 24% 1%" in text
    assert "Planning is in the times: triton 10.0 us to 30.0 us" in text
    assert "Not in these times: matrix products, experts and their all-to-all, linear" in text
    assert text.index("In vLLM and SGLang") < text.index("paged_decode")


@pytest.mark.parametrize("shared", [False, True])
def test_allreduces_that_were_not_timed_are_not_measured_and_never_0(report, shared):
    time = known_time if shared else failing(lambda _, c: "tokens" in c.params, "unavailable")
    rows = [row | {"shared_gpu": shared and row["world_size"] > 1} for row in measured(time=time)]
    text = report(rows)
    assert "2 decode of 4 0.365 0.365 window: triton, full: xqa not measured" in text
    assert f"of attention alone: at tp=2, {'the ranks shared a GPU' if shared else 'no'}." in text


def test_an_unfinished_run_says_what_it_lacks(report):
    text = report([row for row in measured() if row["layer_group"] == "window"])
    assert "2 decode of 4 no total" in text and "some of the rows are missing" in text
    assert "not measured" in text
    assert "no total" in report([row for row in measured() if row["world_size"] == 2])


def test_an_engine_gets_the_best_that_it_can_be_set_to(report):
    decode, prefill = steps(rows := measured())
    vllm, sglang = engines.choices(decode)
    assert vllm.attention == "--attention-backend FLASHINFER"
    assert vllm.allreduce == "VLLM_FLASHINFER_ALLREDUCE_BACKEND=trtllm"
    assert vllm.total.median == sglang.total.median == 12 * 50 + 48 * 4 * 2
    assert sglang.attention == "--decode-attention-backend trtllm_mha"
    vllm, sglang = engines.choices(prefill)
    assert vllm.attention == "--attention-backend TRITON_ATTN" and sglang.total is None
    text = report(rows)
    assert "--flashinfer-allreduce-fusion-backend=trtllm" in text
    assert "may be quicker: --attention-backend FLASH_ATTN (flash3, in decode and prefill)" in text
    assert "FLASHINFER (flashinfer_fa3, in prefill)" in text


@pytest.mark.parametrize(
    ("model", "gpu", "offered"),
    [
        ("llama3_8b", "9.0", {"SGLang"}),
        ("llama3_8b", "8.0", {"vLLM", "SGLang"}),
        ("gpt_oss_20b", "9.0", set()),  # SGLang refuses its flashinfer for sinks
        ("llama3_8b", "gfx942", set()),
        ("llama3_8b", None, set()),
    ],
)
def test_a_setting_is_offered_only_where_the_engine_has_it(model, gpu, offered):
    step = steps(measured(f"model={model}", gpu=gpu, backends=["flashinfer_fa2"]))[0]
    assert {choice.engine for choice in engines.choices(step) if choice.total} == offered


def test_the_engines_settings_name_backends_that_a_step_runs():
    listed = yaml.safe_load((files("sweeper.conf") / "engines.yaml").read_text())
    named = {pair for own in listed.values() for one in own for pair in one["backends"].items()}
    plans = (plan(f"scenario=step model={m} tp=2 device=cuda") for m in ("llama3_8b", "kimi_k2"))
    assert named <= {(j.scenario, b.name) for one in plans for j in one.jobs for b in j.backends}


@pytest.mark.parametrize("form", ["html", "markdown"])
def test_a_traces_name_stays_text(report, tmp_path, form):
    write("<b>t.txt", "10\n", tmp_path)
    text = report(measured("'trace=<b>t.txt' batch=1"), "--format", form)
    assert "&lt;b&gt;t.txt" in text and "<b>t.txt" not in text
    assert "a context is only a prompt" in text
    if form == "html":  # the plots stay with their scenarios
        plotted = ["<img" in part for part in re.split("<section", text)[1:]]
        assert plotted[:5] == [False] * 4 + [True]
