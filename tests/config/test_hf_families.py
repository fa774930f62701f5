"""Holds the reader against transformers: its config classes write the files, and its models show
what attention they compute."""

import json
from collections import Counter

import pytest

from sweeper.config.hf_config import read_hf_config

transformers = pytest.importorskip("transformers")

from tests.config.observed_attention import observe  # noqa: E402

YARN = {"rope_type": "yarn", "factor": 40.0, "mscale": 1.0, "mscale_all_dim": 1.0}
YARN |= {"original_max_position_embeddings": 4096, "rope_theta": 1e4}
SLIDING = {"use_sliding_window": True, "sliding_window": 96, "max_window_layers": 4}

# Each model type, with values that differ from the defaults that a reader might guess.
FAMILIES = {
    "llama": {"num_key_value_heads": 4},
    "mistral": {"sliding_window": 96},
    "mixtral": {},
    "phi3": {"sliding_window": 2047},
    "phimoe": {},
    "starcoder2": {"sliding_window": 96},
    "stablelm": {"num_key_value_heads": 8},
    "gpt2": {"scale_attn_weights": False},
    "gpt_bigcode": {},
    "gpt_neox": {},
    "glm4_moe": {"head_dim": 128},
    "granite": {"attention_multiplier": 0.0078125},
    "granite_swa": {},
    "qwen2": SLIDING,
    "qwen2_moe": SLIDING,
    "qwen3": {"head_dim": 64},
    "qwen3_moe": SLIDING | {"head_dim": 128},
    "qwen3_next": {},
    "qwen3_5_text": {},
    "gemma2": {"query_pre_attn_scalar": 144},
    "gemma3_text": {"query_pre_attn_scalar": 168, "sliding_window": 96},
    "gemma4_text": {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
    "gpt_oss": {},
    "llama4_text": {"attention_chunk_size": 512},
    "cohere2": {},
    "olmo3": {},
    "exaone4": {},
    "smollm3": {},
    "mimo_v2_flash": {},
    "deepseek_v3": {"rope_parameters": YARN, "max_position_embeddings": 163840},
    "deepseek_v32": {},
    "minicpm3": {},
    "minimax": {},
    "jamba": {},
    "lfm2": {"full_attn_idxs": [2, 5]},
    "recurrent_gemma": {},
}
# Older files of these have no `layer_types`.
BY_RULE = ("qwen2", "qwen2_moe", "qwen3_next", "gemma2", "gemma3_text", "gpt_oss", "llama4_text")
BY_RULE += ("cohere2", "olmo3", "exaone4", "lfm2")
SAID = {  # all that the rows of these models leave out, whatever the key `layers` is
    "qwen3_next": {"linear"},
    "qwen3_5_text": {"linear"},
    "minimax": {"linear"},
    "jamba": {"mamba"},
    "lfm2": {"conv"},
    "recurrent_gemma": {"recurrent", "'logits_soft_cap'"},
    "deepseek_v32": {"the sparsity of its attention"},
}


def as_observed(model):
    layers = Counter()
    for group in model.attention:
        geometry, variant = model.geometry_of(group), group.variant.get
        dim = geometry["head_dim"]
        heads = (geometry["q_heads"], geometry["kv_heads"], dim, geometry.get("v_head_dim", dim))
        flags = (*map(variant, ("window", "chunk", "softcap")), variant("sinks", False))
        layers[*heads, *flags, round(variant("scale", dim**-0.5), 9)] += group.count
    return layers


@pytest.mark.parametrize("family", FAMILIES)
def test_what_is_read_is_what_the_model_computes(family, tmp_path):
    config = transformers.AutoConfig.for_model(family, num_hidden_layers=7, **FAMILIES[family])
    config.save_pretrained(tmp_path)
    model, computed = read_hf_config(str(tmp_path), {}), observe(config)
    assert computed and as_observed(model) == computed
    assert model.geometry["hidden"] == config.hidden_size

    said = {*model.unfamiliar, *(text for group in model.layers for text in group.left_out)}
    said |= {group.kind for group in model.layers if group not in model.attention}
    assert said == SAID.get(family, set())

    if family in BY_RULE:
        keys = json.loads((tmp_path / "config.json").read_text())
        del keys["layer_types"]
        (tmp_path / "config.json").write_text(json.dumps(keys))
        assert as_observed(read_hf_config(str(tmp_path), {})) == computed


@pytest.mark.parametrize(
    ("family", "experts", "top_k"),
    [
        ("mixtral", "num_local_experts", "num_experts_per_tok"),
        ("gpt_oss", "num_local_experts", "num_experts_per_tok"),
        ("qwen3_next", "num_experts", "num_experts_per_tok"),
        ("deepseek_v3", "n_routed_experts", "num_experts_per_tok"),
        ("ernie4_5_moe", "moe_num_experts", "moe_k"),
    ],
)
def test_experts(family, experts, top_k, tmp_path):
    transformers.AutoConfig.for_model(family, **{experts: 24, top_k: 3}).save_pretrained(tmp_path)
    geometry = read_hf_config(str(tmp_path), {}).geometry
    assert (geometry["experts"], geometry["top_k"]) == (24, 3)
