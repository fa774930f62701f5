"""A model's layer groups and further fields, from the command line to rows."""

import json
from pathlib import Path

import pytest

from sweeper import ConfigError
from sweeper.config.model_file import read_model
from sweeper.launch.folder import load_plan, save_plan
from sweeper.launch.rows import Device, make_row
from sweeper.results.point import Failure, PointResult
from tests.planning import plan, request, write

ONE = "batch=1 context=64 backends=[sdpa]"
OWN = """
from dataclasses import replace
from sweeper import Param, Work
from sweeper.scenarios.decode import SCENARIO

PARAMS = {name: SCENARIO.params[name] for name in ("batch", "context")}
OWN = dict.fromkeys(("layers", "window", "left_out", "v_head_dim"), Param("count", "", default=3))
OLD = replace(SCENARIO, geometry=("q_heads", "kv_heads", "head_dim"), params=PARAMS | OWN,
              resolve=None, work=lambda shape: Work(bytes=1))
MOE = replace(OLD, geometry=("hidden", "experts", "router"), params=PARAMS,
              work=lambda shape: Work(bytes=shape["experts"] * shape.hidden))
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("own_scenarios.py", OWN, tmp_path)
    for name in ("OLD", "MOE"):
        text = f"module: ./own_scenarios.py:{name}\nshapes: [{{context: 8}}]\n"
        write(f"conf/scenario/{name.lower()}.yaml", text, tmp_path)
    return lambda path, text: write(path, text, tmp_path)


def rows(line):
    whole, result = plan(line), PointResult(Failure("unavailable", ""))
    return [make_row(whole, c, point, result, Device()) for c in whole.cases for point in c.points]


def columns(found, *names):
    return [tuple(row[name] for name in names) for row in found]


def test_each_group_is_a_shape_and_plain_stays_as_released():
    found = rows(f"scenario=decode model=gpt_oss_120b,llama4_scout layers=plain,all tp=8 {ONE}")
    assert columns(found, "layer_group", "layer_count", "window", "chunk", "sinks") == [
        ("window", 18, 128, None, True),
        ("full", 18, None, None, True),
        (None, None, None, None, False),
        ("chunk", 36, None, 8192, False),
        ("full", 12, None, None, False),  # which is the plain point too
    ]
    plain = rows(f"scenario=decode model=gpt_oss_120b,llama4_scout tp=8 {ONE}")
    assert columns(plain, "point_id") == columns([found[2], found[4]], "point_id")
    assert [row["left_out"] for row in plain] == [
        ["a window of 128 keys on 18 of 36 layers, and sinks: layers=all includes that"],
        ["chunks of 8192 keys on 36 of 48 layers: layers=all includes that"],
    ]
    assert [bool(row["left_out"]) for row in found] == [False, False, True, False, False]


def test_a_given_value_wins_and_groups_that_become_alike_add_up():
    found = rows(f"scenario=decode model=gpt_oss_20b layers=all window=null,128 {ONE}")
    assert columns(found, "layer_group", "layer_count", "window", "sinks") == [
        ("window+full", 24, None, True),
        ("window+full", 24, 128, True),
    ]
    assert [row["left_out"] for row in found] == [
        ["a window of 128 keys on 12 of 24 layers: window=null takes its place"],
        ["full attention on 12 of 24 layers: window=128 takes its place"],
    ]


def test_what_a_plain_row_is_given_is_not_left_out():
    found = rows(f"scenario=decode model=mistral_7b,llama3_8b window=4k {ONE}")
    assert columns(found, "left_out") == [(None,), (None,)]


def test_latent_attention():
    line = f"scenario=decode,prefill,mla_decode model=deepseek_v3 tp=8 q_len=2 {ONE}"
    decode, prefill, mla = rows(line)
    heads = ("q_heads", "kv_heads", "head_dim", "v_head_dim", "layer_count", "left_out")
    assert columns([prefill], *heads) == [(16, 16, 192, 128, 61, None)]
    assert "scenario=mla_decode" in decode["left_out"][0]
    assert columns([mla], "q_heads", "kv_lora_rank", "left_out") == [(16, 512, None)]
    assert prefill["scale"] == mla["scale"] == pytest.approx(0.13523, abs=1e-5)


def test_a_scenario_says_what_it_cannot_take_and_a_collective_says_nothing():
    models = "model=gpt_oss_20b,kimi_k2,qwen3_next_80b layers=all"
    assert columns(rows(f"scenario=ulysses {models}"), "layer_count", "left_out") == [
        (24, ["a window of 128 keys on 12 of 24 layers, and sinks: ulysses cannot take that"]),
        (61, ["a scale of 0.1309, and V heads of 128: ulysses cannot take that"]),
        (12, ["its linear layers, 36 of 48: no scenario measures that"]),
    ]
    norm = request(f"scenario=allreduce_rmsnorm only=decode tokens=1 {models}")
    assert [(c.layer_group, c.left_out) for c in norm.plan.cases] == [(None, ())] * 3
    assert any("layers has no effect" in note for note in norm.notes)


def test_vs_width_enters_an_id_only_where_it_differs():
    same, narrow = rows(f"scenario=decode model.v_head_dim=128,64 {ONE}")
    assert same["point_id"] == rows(f"scenario=decode {ONE}")[0]["point_id"]
    assert columns([same, narrow], "model", "v_head_dim") == [
        ("llama3_8b", 128),
        ("llama3_8b[v_head_dim=64]", 64),
    ]


MIXED = """
q_heads: 8
kv_heads: 2
head_dim: 16
softcap: 30
layers:
  - {count: 2, window: 16}
  - {count: 1, name: wide, head_dim: 32, softcap: null, left_out: ALiBi}
  - {count: 2, window: 16}
"""


def test_groups_of_several_geometries_always_take_all(files):
    files("conf/model/mixed.yaml", MIXED)
    found = rows(f"scenario=decode model=mixed tp=2 {ONE}")
    assert columns(found, "layer_group", "layer_count", "q_heads", "head_dim", "softcap") == [
        ("window", 4, 4, 16, 30),
        ("wide", 1, 4, 32, None),
    ]
    assert found[1]["left_out"] == ["ALiBi on 1 of 5 layers: no scenario measures that"]
    stored = plan(f"scenario=decode model=mixed {ONE}")
    save_plan(stored, Path("run"))
    assert load_plan(Path("run")) == stored


def test_other_layers_keep_what_all_the_models_own_share(files):
    files("conf/model/short.yaml", "defaults: [gemma2_9b, _self_]\nlayers: [{count: 3, window: 8}]")
    expected = [("window", 3, 8, 50)]
    for words in ("model=short", "model=gemma2_9b model.layers=[{count:3,window:8}]"):
        found = rows(f"scenario=decode layers=all {words} {ONE}")
        assert columns(found, "layer_group", "layer_count", "window", "softcap") == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        "scenario=decode model=gemma3_27b,mixed layers=[plain,all]",
        "scenario=decode model=gpt_oss_20b layers=all window=null,16",
        "scenario=served layers=plain,window",
        "scenario=served model.layers=[{count:1,chunk:8},{count:2}]",
        "scenario=mla_decode hf_config=./mla.json tp=2",
    ],
)
def test_a_rows_command_gives_that_row_alone(words, files):
    files("conf/model/mixed.yaml", MIXED)
    files("conf/scenario/served.yaml", "defaults: [decode]\nmodel: gemma2_9b\nlayers: all\n")
    latent = {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64}
    files("mla.json", json.dumps(latent | {"n_head": 8, "v_head_dim": 128, "n_layer": 3}))
    kept = ("point_id", "layer_group", "layer_count", "left_out")
    for row in rows(f"{words} {ONE}"):
        again = rows(row["rerun"].removeprefix("python -m sweeper "))
        assert columns(again, *kept) == columns([row], *kept)


def test_a_scenario_keeps_its_own_parameters_of_these_names():
    found = rows(f"scenario=old,decode model=mistral_7b layers=2,4 {ONE}")
    assert [(row["scenario"], row.get("layers"), row["window"]) for row in found] == [
        ("old", 2, 3),
        ("old", 4, 3),
        ("decode", None, None),
    ]
    assert columns(found[:1], "left_out", "v_head_dim", "layer_group") == [(3, 3, None)]
    again = rows(found[1]["rerun"].removeprefix("python -m sweeper "))
    assert columns(again, "point_id") == columns(found[1:2], "point_id")


def test_further_fields_reach_the_scenario_that_names_them(files):
    files("conf/model/mine.yaml", "hidden: 16\nexperts: '4'\nrouter: hash\nunused: [1, 2]\n")
    whole = plan(f"scenario=moe model=mine model.experts=4,8 {ONE}")
    shapes = [case.shape(whole.jobs[case.job]) for case in whole.cases]
    assert [shape.fields for shape in shapes] == [{"experts": n, "router": "hash"} for n in (4, 8)]
    assert [case.work.bytes for case in whole.cases] == [64, 128]
    assert [job.model for job in whole.jobs] == ["mine", "mine[experts=8]"]


def test_a_collective_needs_no_heads_of_a_config_json(files):
    files("ssm.json", '{"model_type": "mamba2", "hidden_size": 64}')
    assert plan("scenario=allreduce_rmsnorm hf_config=ssm.json").jobs[0].geometry == {"hidden": 64}


def test_an_unfamiliar_key_reaches_the_row(files):
    files("odd.json", '{"n_head": 4, "n_embd": 64, "attention_dilation": 2}')
    [row] = rows(f"scenario=decode hf_config=odd.json layers=all {ONE}")
    assert "'attention_dilation'" in row["left_out"][0]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("scenario=mla_decode model=llama3_8b", "no kv_lora_rank.*model=deepseek_v3 or kimi_k2"),
        ("scenario=mla_decode tp=3", "does not split the 128 query heads of deepseek_v3"),
        ("scenario=decode layers=al", "did you mean 'all'"),
        ("scenario=decode layers=window", "llama3_8b's groups: full"),
        ("scenario=decode layers=linear model=qwen3_next_80b", "no scenario measures"),
        ("scenario=decode model.window=8", "give window="),
        ("scenario=decode model.router=x", "names it in its `geometry`"),
        ("scenario=decode model=gemma2_9b model.layers=4", "several layer groups"),
    ],
)
def test_a_bad_word(words, said):
    with pytest.raises(ConfigError, match=said):
        plan(words)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"sliding_window": 8}, "did you mean 'window'"),
        ({"layer": 8}, "did you mean 'layers'"),
        ({"layers": []}, "lists no attention layers"),
        ({"layers": [{"window": 8}]}, r"layers\[0\] needs a count"),
        ({"layers": [{"count": 1, "windw": 8}]}, "did you mean 'window'"),
        ({"layers": [{"count": 1, "window": 0}]}, r"layers\[0\].window must be at least 1"),
        ({"layers": [{"count": 1, "name": "all"}]}, "other than plain or all"),
        ({"layers": [{"count": 1, "name": "a"}, {"count": 1, "name": "a", "chunk": 4}]}, "two"),
        ({"layers": [3]}, "must be a mapping"),
    ],
)
def test_a_bad_model_file(keys, said):
    with pytest.raises(ConfigError, match=f"mine.yaml: .*{said}"):
        read_model("mine", {"q_heads": 4} | keys, lambda key: f"mine.yaml: {key}")
