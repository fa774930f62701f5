"""The points that a step plans."""

import pytest

from sweeper import ConfigError
from sweeper.config import placement
from sweeper.launch.folder import load_plan, save_plan
from sweeper.launch.rows import Device, make_row
from sweeper.results.point import Failure, PointResult
from sweeper.results.terms import terms_of
from tests.planning import plan, plan_of_rerun, request, write


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("t.csv", "ContextTokens,GeneratedTokens\n" + "10,3\n40,5\n70,7\n" * 5, tmp_path)
    write("mine.py", "def prepare(problem): ...", tmp_path)


def rows_of(words):
    whole, result = plan(f"scenario=step {words}"), PointResult(Failure("unavailable", ""))
    return [make_row(whole, c, p, result, Device()) for c in whole.cases for p in c.points]


def picked(rows, scenario, *names):
    chosen = (row for row in rows if row["scenario"] == scenario)
    return list(dict.fromkeys(tuple(row[name] for name in names) for row in chosen))


def test_each_layer_group_decodes_and_prefills_and_each_layer_has_two_allreduces():
    rows = rows_of("model=gemma3_27b tp=4 batch=8 context=5000 kv_dtype=fp8")
    names = ("phase", "calls", "window", "q_heads", "kv_dtype", "page_size", "kv_tokens")
    assert picked(rows, "paged_decode", *names) == [
        ("decode", 52, 1024, 8, "fp8", 16, 40_000),
        ("decode", 10, None, 8, "fp8", 16, 40_000),
    ]
    assert picked(rows, "paged_prefill", "phase", "kv_dtype", "prefix", "q_len", "calls") == [
        ("prefill", "fp8", *chunk, calls)
        for chunk in ((0, 2048), (2048, 2048), (4096, 904))
        for calls in (52, 10)
    ]
    assert picked(
        rows, "allreduce_rmsnorm", "phase", "tokens", "calls", "world_size", "hidden"
    ) == [
        (phase, tokens, 124, 4, 5376)
        for phase, tokens in (("decode", 8), ("prefill", 2048), ("prefill", 904))
    ]


def test_linear_layers_have_allreduces_and_no_attention():
    rows = rows_of("model=qwen3_next_80b tp=2")
    assert picked(rows, "paged_decode", "calls") == [(12,)]
    assert picked(rows, "allreduce_rmsnorm", "calls") == [(96,)]


def test_a_latent_model_decodes_absorbed_and_prefills_expanded():
    rows = rows_of("model=deepseek_v3 batch=2 context=100 prefill_chunk=64 kv_dtype=fp8")
    assert {row["scenario"] for row in rows} == {"mla_decode", "prefill"}
    names = ("calls", "page_size", "kv_bytes", "left_out")
    assert picked(rows, "mla_decode", *names) == [(61, 64, 2 * 100 * 576, None)]
    assert picked(rows, "prefill", "q_len", "prefix", "v_head_dim") == [(64, 0, 128), (36, 64, 128)]


def test_a_trace_is_sampled_by_default_and_prompts_share_their_whole_chunks():
    rows = rows_of("trace=t.csv batch=4 prefill_chunk=32")
    assert len(picked(rows, "paged_decode", "shape_id")) == 5
    chunks = [row for row in rows if row["phase"] == "prefill"]
    assert {(r["prefix"], r["q_len"]): [t.sample for t in terms_of(r)] for r in chunks} == {
        (0, 10): [0, 1],
        (0, 32): [2, 3, 4],
        (32, 8): [2],
        (32, 32): [3, 4],
        (64, 6): [3, 4],
    }
    assert {(row["trace"], len(row["trace_hash"])) for row in rows} == {("t.csv", 16)}


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        "model=gpt_oss_20b tp=2 trace=t.csv batch=2 kv_dtype=fp8 seed=3 inline=true",
        "model=deepseek_v3 model.layers=2 tp=2 dtype=fp16 env.A=1",
        "hf_config=config.json model.hidden=128 tp=2 window=8 label=x",
    ],
)
def test_its_points_are_ordinary_ones_that_rerun(words, tmp_path):
    write("config.json", '{"n_head": 4, "n_embd": 64, "n_layer": 2}', tmp_path)
    rows = {row["scenario"]: row for row in rows_of(words)}
    assert len(rows) == 3
    for row in rows.values():
        assert list(plan_of_rerun(row).points) == [row["point_id"]]


def test_its_plan_is_stored_whole(tmp_path):
    whole = plan("scenario=step tp=2 trace=t.csv")
    save_plan(whole, tmp_path / "run")
    stored = load_plan(tmp_path / "run")
    assert stored.jobs == whole.jobs
    assert [case.terms for case in stored.cases] == [case.terms for case in whole.cases]


@pytest.mark.parametrize(
    ("listed", "decode", "prefill", "allreduce"),
    [
        ("sdpa,triton", "sdpa triton", "sdpa triton", "split scatter_norm"),
        ("./mine.py:prepare", "mine:prepare", "mine:prepare", "split scatter_norm"),
        ("triton,xqa,split", "triton xqa", "triton", "triton split"),
        ("scatter_norm", "sdpa", "sdpa", "scatter_norm"),
        ("xqa", "xqa", "", "split scatter_norm"),
    ],
)
def test_each_backend_goes_to_the_parts_that_it_serves(listed, decode, prefill, allreduce):
    rows = rows_of(f"tp=2 backends=[{listed}]")
    scenarios = ("paged_decode", "paged_prefill", "allreduce_rmsnorm")
    named = [" ".join(name for (name,) in picked(rows, one, "backend")) for one in scenarios]
    assert named == [decode, prefill, allreduce]
    assert {row["phase"] for row in rows} == {"decode", "prefill" if prefill else "decode"}


@pytest.mark.parametrize("phase", ["decode", "prefill"])
def test_only_picks_a_phase(phase):
    rows = rows_of(f"tp=2 only={phase} trace=t.csv")
    assert {(row["phase"], row["world_size"]) for row in rows} == {(phase, 1), (phase, 2)}


def test_too_few_gpus_cost_only_the_allreduces(monkeypatch):
    monkeypatch.setattr(placement, "gpu_count", lambda: 2)
    whole = plan("scenario=step tp=2,4 device=cuda")
    placement.check_gpus(whole)
    lacks = {(job.nproc, placement.lacking(whole, job)) for job in whole.jobs}
    assert lacks == {(1, None), (2, None), (4, "it needs 4 GPUs, and there are 2")}
    shared = plan("scenario=step tp=4 device=cuda share_gpu=true")
    assert placement.running(shared) == shared.jobs


def test_several_nodes_share_the_ranks():
    words = "scenario=step tp=16 model=llama3_70b nnodes=2 rdzv_endpoint=127.0.0.1:1234"
    assert plan(words).jobs[-1].nproc == 8 and plan(words).jobs[-1].world_size == 16


def test_an_experiment_may_be_a_step(tmp_path):
    text = "defaults: [{override /scenario: step}]\ntp: [1, 2]\nprefill_chunk: 16\ncontext: 20\n"
    write("conf/experiment/ours.yaml", text, tmp_path)
    cases = plan("+experiment=ours").cases
    assert {case.params["q_len"] for case in cases if "q_len" in case.params} == {16, 4}


def test_a_released_scenario_keeps_a_parameter_with_the_name_of_a_new_key(tmp_path):
    code = """
from dataclasses import replace
from sweeper import Param
from sweeper.scenarios.decode import SCENARIO as BASE
NAMES = "prefill_chunk trace_samples step_parts phase calls terms".split()
SCENARIO = replace(BASE, params=BASE.params | dict.fromkeys(NAMES, Param("count", "", default=3)))
"""
    write("own.py", code, tmp_path)
    write("conf/scenario/own.yaml", "defaults: [decode]\nmodule: ./own.py:SCENARIO\n", tmp_path)
    whole = plan("scenario=own,decode step_parts=1,2 prefill_chunk=4 trace_samples=5 phase=6")
    case = whole.cases[0]
    row = make_row(whole, case, next(iter(case.points)), PointResult(), Device())
    assert [row[key] for key in ("step_parts", "trace_samples", "phase", "terms")] == [1, 5, 6, 3]
    assert not terms_of(row)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("nproc=2", "give tp="),
        ("layers=plain", "all the model's layers"),
        ("model=gpt_oss_20b layers=window", "all the model's layers"),
        ("hf_config=config.json", "model.layers=N"),
        ("tp=3", "does not split"),
        ("tp=4 nnodes=3 rdzv_endpoint=127.0.0.1:1234", "evenly over 3 nodes"),
        ("only=decod", "did you mean 'decode'"),
        ("prefill_chunk=0", "at least 1"),
        ("prefill_chunk=null", "a number of tokens"),
        ("context=1m prefill_chunk=1", "raise prefill_chunk"),
        ("shapes=[{batch:2}]", "trace=FILE, or context=N"),
        ("trace=t.csv context=64", "not both"),
        ("model=deepseek_v3 window=8", "takes no window"),
        ("backends=[sdpa,sdpa_math]", "sdpa_math serves no part"),
        ("backends=[xqa] only=prefill", "none of them serves"),
        ("trace=t.csv trace_samples=1000 batch=64k", "use fewer batches"),
    ],
)
def test_refusals(words, said, tmp_path):
    write("config.json", '{"n_head": 4, "n_embd": 64}', tmp_path)
    with pytest.raises(ConfigError, match=said):
        request(f"scenario=step {words}")


def test_a_glob_of_the_scenarios_leaves_it_out():
    assert {job.scenario for job in plan("scenario=glob(s*) nproc=2").jobs} == {
        "sdpa_layouts",
        "sendrecv",
    }


def test_a_chunk_is_only_for_a_step():
    with pytest.raises(ConfigError, match="is for `sweeper step`"):
        plan("scenario=paged_prefill prefill_chunk=512")
