import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from sweeper import ConfigError
from sweeper.config import hub
from sweeper.config.hf_config import MAX_SIZE, read_hf_config
from sweeper.config.model import HEADS

MHA = {"hidden_size": 1024, "num_attention_heads": 16}
GQA = MHA | {"num_key_value_heads": 4}
TOWER = {"vision_config": {"hidden_size": 768, "num_attention_heads": 12}}
MLA = MHA | {"num_key_value_heads": 16, "kv_lora_rank": 512, "qk_nope_head_dim": 128}
MLA |= {"qk_rope_head_dim": 64, "v_head_dim": 128}
WIDER = {"num_attention_heads": 32, "head_dim": 64}
FALCON = MHA | {"model_type": "falcon", "multi_query": True}
GLM = MHA | {"multi_query_group_num": 2, "kv_channels": 32}


@pytest.fixture
def read(tmp_path):
    def read(config, encoding="utf-8", **given):
        text = config if isinstance(config, str) else json.dumps(config)
        (tmp_path / "tiny.json").write_bytes(text.encode(encoding))
        return read_hf_config(str(tmp_path / "tiny.json"), given)

    return read


def heads(model):
    return tuple(model.geometry[key] for key in ("q_heads", "kv_heads", "head_dim"))


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (MHA, (16, 16, 64)),
        (GQA, (16, 4, 64)),
        (MHA | {"num_key_value_heads": None, "head_dim": None}, (16, 16, 64)),
        (GQA | {"head_dim": 128}, (16, 4, 128)),
        ({"text_config": GQA | {"head_dim": 256}} | TOWER, (16, 4, 256)),
        ({"thinker_config": {"text_config": GQA}}, (16, 4, 64)),
        ({"n_head": 12, "n_embd": 768}, (12, 12, 64)),
        ({"n_heads": 8, "d_model": 512, "attn_config": {"kv_n_heads": 2}}, (8, 2, 64)),
        (MHA | {"attn_config": {"attn_type": "multiquery_attention"}}, (16, 1, 64)),
        (FALCON | {"num_kv_heads": 16}, (16, 1, 64)),
        (FALCON | {"new_decoder_architecture": True, "num_kv_heads": 2}, (16, 2, 64)),
        (FALCON | {"multi_query": False}, (16, 16, 64)),
        (GLM | {"multi_query_attention": True}, (16, 2, 32)),
        (GLM | {"multi_query_attention": False}, (16, 16, 32)),
        ({"num_attention_heads": 40, "attention_head_dim": 128}, (40, 40, 128)),
        (GQA | {"num_query_groups": 4}, (16, 4, 64)),
        (MHA | {"num_attention_groups": 2}, (16, 2, 64)),
    ],
)
def test_spellings(read, config, expected):
    assert heads(read(config)) == expected


def test_hidden_is_given_only_where_the_file_has_it(read):
    assert read(GQA).geometry["hidden"] == 1024
    assert "hidden" not in read({"num_attention_heads": 40, "attention_head_dim": 128}).geometry


@pytest.mark.parametrize(
    ("config", "cause", "needed"),
    [
        ({"text_config": {}} | TOWER, "vision tower", {"q_heads", "kv_heads", "head_dim"}),
        (MLA | {"v_head_dim": None}, "MLA", {"head_dim"}),
        (MHA | {"kv_head_count": 2}, "kv_head_count", {"kv_heads"}),
        (MHA | {"blocks": [{"attention": {"n_heads_in_group": 8}}]}, "in_group", {"kv_heads"}),
        (MHA | {"num_key_value_heads": [4, 2], "n_layer": 3}, "between layers", {"kv_heads"}),
        (GQA | {"num_kv_heads": 2}, "disagree", {"kv_heads"}),
        (MHA | {"model_type": "mistral"}, "default", {"kv_heads"}),
        (MHA | {"multi_query_attention": True}, "how many groups", {"kv_heads"}),
        ({"text_config": GQA | {"model_type": "gemma3_text"}}, "default", {"head_dim"}),
        (GQA | {"head_size": 128}, "head_size", {"head_dim"}),
        (GQA | {"head_dim": 64, "local_head_dim": 32}, "local_head_dim", {"head_dim"}),
        (GQA | {"qk_head_dim": 96}, "qk_head_dim", {"head_dim"}),
        (GQA | {"num_global_attention_heads": 8}, "global_attention_heads", {"q_heads"}),
        (MHA | {"attention_group_count": 2}, "attention_group_count", {"kv_heads"}),
        (GQA | {"hidden_size": 1000}, "do not divide", {"head_dim"}),
    ],
)
def test_what_is_unsettled_is_refused_until_it_is_given(read, config, cause, needed):
    with pytest.raises(ConfigError, match=cause) as refusal:
        read(config)
    assert set(str(refusal.value).splitlines()[-1].split()[1:]) == {f"model.{k}=N" for k in needed}
    given = dict.fromkeys(needed, 8)
    assert read(config, **given).geometry.items() >= given.items()


def test_a_given_field_leaves_the_others_as_the_file_has_them(read):
    assert heads(read(MHA, q_heads=32)) == (32, 16, 64)


def groups(model):
    """Each group's count and name, with its heads and all else that sets it apart."""
    return {
        f"{group.count} {group.name}": (
            "/".join(str(n) for key, n in model.geometry_of(group).items() if key in HEADS),
            *group.variant.items(),
            *group.left_out,
        )
        for group in model.attention
    } | {f"{g.count} {g.name}": () for g in model.layers if g not in model.attention}


PLAIN, WINDOW = ("16/4/64",), ("16/4/64", ("window", 32))
THINNED = (*PLAIN, "the sparsity of its attention")
SLIDES = {"sliding_window": 32, "layer_types": ["sliding_attention"] * 3 + ["full_attention"]}
SIX = {"num_hidden_layers": 6}


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ({}, {"None full": PLAIN}),
        ({"sliding_window": 32}, {"None window": WINDOW}),
        (SLIDES, {"3 window": WINDOW, "1 full": PLAIN}),
        (SLIDES | SIX, {"None window": WINDOW, "None full": PLAIN}),
        (SLIDES | {"num_hidden_layers": 2}, {"2 window": WINDOW}),
        ({"sliding_window": [32, None, 32]}, {"2 window": WINDOW, "1 full": PLAIN}),
        (
            SIX | {"sliding_window": 32, "sliding_window_pattern": "LLG"},
            {"4 window": WINDOW, "2 full": PLAIN},
        ),
        (
            SLIDES | {"global_head_dim": 128, "num_global_key_value_heads": 2},
            {"3 window": WINDOW, "1 full": ("16/2/128",)},
        ),
        (
            SLIDES | {"attention_other_setting": {"attention_type": "sliding_attention"} | WIDER},
            {"3 window": ("32/4/64", ("window", 32)), "1 full": PLAIN},
        ),
        (
            {"sliding_window": 32, "hybrid_layer_pattern": [0, 1], "swa_num_key_value_heads": 8},
            {"1 full": PLAIN, "1 window": ("16/8/64", ("window", 32))},
        ),
        ({"num_key_value_heads": [4, 2, 2]}, {"1 full_1": PLAIN, "2 full_2": ("16/2/64",)}),
        ({"head_dim": 192, "v_head_dim": 128}, {"None full": ("16/4/192/128",)}),
        (
            {"layer_types": ["linear_attention", "full_attention"], "linear_key_head_dim": 8},
            {"1 linear": (), "1 full": PLAIN},
        ),
        ({"hybrid_override_pattern": "M-M*E"}, {"2 mamba": (), "1 full": PLAIN}),
        (SIX | {"attn_layer_indices": [1, 3]}, {"4 mamba": (), "2 full": PLAIN}),
        (SIX | {"mamba_d_state": 8}, {"6 full": (*PLAIN, "its linear or Mamba parts")}),
        (
            {"sparse_attention_config": {"sparse_attention_freq": [0, 1, 1]}},
            {"1 full": PLAIN, "2 sparse": THINNED},
        ),
        (SIX | {"sparse_attention_config": {"block": 64}}, {"6 sparse": THINNED}),
        (SIX | {"index_topk": 64, "index_n_heads": 2}, {"6 sparse": THINNED}),
        (SIX | {"attn_config": {"alibi": True}}, {"6 full": (*PLAIN, "ALiBi")}),
        (
            {"layer_types": ["dilated"]},
            {"1 full": (*PLAIN, "whatever the layer type 'dilated' means")},
        ),
        (
            {"layer_types": ["sliding_attention"]},
            {"1 full": (*PLAIN, "a window whose size its config.json does not give")},
        ),
    ],
)
def test_layer_groups(read, extra, expected):
    model = read(GQA | extra)
    assert (groups(model), model.unfamiliar) == (expected, ())


def test_latent_attention_and_experts(read):
    rope = {"rope_scaling": {"type": "yarn", "factor": 40, "mscale_all_dim": 1}}
    model = read(MLA | rope | {"head_dim": 64, "n_routed_experts": 32, "num_experts_per_tok": 4})
    latent = {"v_head_dim": 128, "kv_lora_rank": 512, "qk_rope_head_dim": 64}
    assert heads(model) == (16, 16, 192) and not model.has_plain_form
    assert model.geometry.items() >= (latent | {"experts": 32, "top_k": 4}).items()
    assert model.layers[0].variant == {"scale": pytest.approx(0.13523, abs=1e-5)}


def test_heads_that_are_given_still_take_the_place_of_mla_and_of_vs_width(read):
    """That is how release 0.1 could run such files."""
    replaced = "its latent attention (MLA), which the given heads replace"
    assert groups(read(MLA, kv_heads=1, head_dim=576)) == {"None full": ("16/1/576", replaced)}
    assert "v_head_dim" not in read(GQA | {"head_dim": 96, "v_head_dim": 64}, head_dim=96).geometry


@pytest.mark.parametrize(
    "extra",
    [
        {"blocksparse_vert_stride": 8},
        {"attention_window": 512},
        {"attention_type": "block_sparse"},
        {"dual_chunk_attention_config": {"size": 4}},
        {"moba_topk": 3},
        {"num_sink_tokens": 4},
        {"dense_attention_every_n_layers": 2},
        {"attention_dilation": [1, 2]},
        {"num_memory_heads": 2},
        {"chunk_size": 16},
        {"sliding_window": "wide"},
        {"attn_logit_softcapping": {"a": 1}},
        {"per_layer_config": {"last": {"head_dim": 8}}},
    ],
)
def test_a_key_that_may_matter_is_named(read, extra):
    assert read(GQA | extra).unfamiliar == tuple(map(repr, extra))


@pytest.mark.parametrize(
    "extra",
    [
        {"sliding_window": 4096, "use_sliding_window": False, "max_window_layers": 2},
        {"sliding_window": 8192, "max_position_embeddings": 4096},
        {"sliding_window": None, "final_logit_softcapping": 30},
        {"window_size": [-1, -1], "blocksparse_vert_stride": 0, "use_sparse_attention": False},
        {"attention_bias": True, "attention_dropout": 0.1, "chunk_size_feed_forward": 8},
        {"decoder_sparse_step": 1, "topk_group": 4, "n_group": 8, "mlp_layer_types": ["sparse"]},
        {"medusa_num_heads": 5, "lm_head_bias": True, "qk_head_dim": 64, "image_token_index": 9},
    ],
)
def test_an_ordinary_key_raises_no_alarm(read, extra):
    model = read(GQA | extra)
    assert (groups(model), model.unfamiliar) == ({"None full": PLAIN}, ())


@pytest.mark.parametrize("extra", [{"model_type": "mamba2"}, {"layer_types": ["mamba", "mlp"]}])
def test_a_model_without_attention_is_refused(read, extra):
    with pytest.raises(ConfigError, match="has no attention layers"):
        read(GQA | extra)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(read, encoding):
    text = 'My model\n\n{\n"Hidden_Size": "1024",\n\n"N_HEAD": 16.0, "Multi_Query": "True"}'
    assert heads(read(text.replace("\n", "\r\n"), encoding)) == (16, 1, 64)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"n_head": 4, "n_embd": 64, "N_HEAD": 8}', "n_head is given twice"),
        ('{"n_head": 0, "n_embd": 64}', "n_head must be at least 1"),
        ('{"n_head": true, "n_embd": 64}', "n_head must be a whole number"),
        ('\n{\n"n_head": 4,\noops}', "line 4"),
        ("[1]", "JSON object"),
        ("", "not valid JSON: it is empty"),
        ('{"n_head": 4,\n}', "comma"),
        ('```json\n{"n_head": 4}\n```', "Markdown"),
        ('{"n_head": NaN, "n_embd": 64}', "n_head must be a whole number"),
        pytest.param('{"a":' * 40 + "1" + "}" * 40, "nested", id="nested"),
        pytest.param("[" * 200_000, "nested", id="deep"),
        pytest.param('{"a": ' + "9" * 9000 + "}", "digits", id="long number"),
        pytest.param(" " * (MAX_SIZE + 1), "limit of 8 MiB", id="large"),
    ],
)
def test_broken_files(read, text, said):
    with pytest.raises(ConfigError, match=rf"tiny\.json.*{said}"):
        read(text)


@pytest.mark.parametrize(
    ("file", "source", "name"),
    [
        ("mine/config.json", "mine", "mine"),
        ("mine/config.json", "mine/config.json", "mine"),
        ("mine/big-7b.json", "./mine/big-7b.json", "big-7b"),
        ("wan/transformer/config.json", "wan", "wan"),
        ("models--org--m/snapshots/ab12/config.json", "models--org--m/snapshots/ab12", "org/m"),
    ],
)
def test_the_name_is_never_a_path(tmp_path, monkeypatch, file, source, name):
    monkeypatch.chdir(tmp_path)
    Path(file).parent.mkdir(parents=True)
    Path(file).write_text(json.dumps(GQA))
    assert read_hf_config(source, {}).name == name


@pytest.mark.parametrize(
    "source", ["./gone", "/no/such", "~/no-such", "a/b/c", "gone.json", "models/typo", "models"]
)
def test_a_missing_path_is_not_sent_to_the_hub(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hub, "_download", lambda name: pytest.fail(f"asked the hub for {name}"))
    Path("models").mkdir()
    with pytest.raises(ConfigError, match=r"no such file|has no config\.json"):
        read_hf_config(source, {})


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        known = self.path == "/org/tiny/resolve/main/config.json"
        self.send_response(200 if known else 404)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(len(json.dumps(GQA)) * known))
        if not known:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()
        return known

    def do_GET(self):
        if self.do_HEAD():
            self.wfile.write(json.dumps(GQA).encode())


def test_a_name_is_fetched_from_the_hub(tmp_path):
    pytest.importorskip("huggingface_hub")
    script = (
        "from sweeper.config.hf_config import read_hf_config\n"
        "print(read_hf_config('org/tiny', {}))\n"
        "read_hf_config('org/typo', {})"
    )
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": os.pathsep.join(sys.path),
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
        }
        done = subprocess.run(
            [sys.executable, "-c", script], env=env, capture_output=True, text=True
        )
        server.shutdown()
    assert "name='org/tiny', geometry={'q_heads': 16, 'kv_heads': 4" in done.stdout
    assert "ConfigError: hf_config: org/typo is no file or folder here" in done.stderr


def test_a_name_without_the_hub_library_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ConfigError, match="pip install huggingface_hub"):
        read_hf_config("org/tiny", {})
