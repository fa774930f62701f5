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

MHA = {"hidden_size": 1024, "num_attention_heads": 16}
GQA = MHA | {"num_key_value_heads": 4}
TOWER = {"vision_config": {"hidden_size": 768, "num_attention_heads": 12}}
MLA = MHA | {"num_key_value_heads": 16, "kv_lora_rank": 512, "qk_nope_head_dim": 128}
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
        (MLA, "MLA", {"kv_heads", "head_dim"}),
        (MHA | {"kv_head_count": 2}, "kv_head_count", {"kv_heads"}),
        (MHA | {"blocks": [{"attention": {"n_heads_in_group": 8}}]}, "in_group", {"kv_heads"}),
        (MHA | {"num_key_value_heads": [4, 2]}, "between layers", {"kv_heads"}),
        (GQA | {"num_kv_heads": 2}, "disagree", {"kv_heads"}),
        (MHA | {"model_type": "mistral"}, "default", {"kv_heads"}),
        (MHA | {"multi_query_attention": True}, "how many groups", {"kv_heads"}),
        ({"text_config": GQA | {"model_type": "gemma3_text"}}, "default", {"head_dim"}),
        (GQA | {"head_size": 128}, "head_size", {"head_dim"}),
        (GQA | {"head_dim": 192, "v_head_dim": 128}, "disagree", {"head_dim"}),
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


@pytest.mark.parametrize(
    ("extra", "said"),
    [
        (
            {"sliding_window": 4096, "attn_logit_softcapping": 50.0},
            "4096 tokens and a soft cap of 50 ",
        ),
        ({"sliding_window": 128, "layer_types": ["sliding_attention", "full"]}, "1 of 2 layers"),
        ({"attn_config": {"alibi": True}}, "ALiBi"),
    ],
)
def test_what_the_benchmark_leaves_out_is_said(read, extra, said):
    [note] = read(GQA | extra).notes
    assert said in note


@pytest.mark.parametrize(
    "extra",
    [
        {"sliding_window": 4096, "use_sliding_window": False},
        {"sliding_window": 8192, "max_position_embeddings": 4096},
        {"sliding_window": None, "final_logit_softcapping": 30},
    ],
)
def test_a_window_that_is_not_in_use_is_not_mentioned(read, extra):
    assert read(GQA | extra).notes == ()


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
        ("", "not valid JSON"),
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
