"""What a family's code knows and its files need not say. Each pattern matches a `model_type`."""

import re
from typing import Any

WITHOUT_ATTENTION = re.compile(r"(falcon_)?mamba2?|xlstm|rwkv.*")
# Their code has a default of its own for a field of the geometry. Such a file must state it.
OWN_KV_DEFAULT = re.compile(r"gemma|mi[sx]tral|qwen[23]|llama4|gpt_oss|starcoder2|bigcode|falcon")
OWN_HEAD_DIM_DEFAULT = re.compile(r"gemma|qwen3|llama4|gpt_oss")

_SINKS = {"add_full_attention_sink_bias": True, "add_swa_attention_sink_bias": True}
_GEMMA = {"sliding_window": 4096, "query_pre_attn_scalar": 256}
_UNSCALED = {"scale_attn_weights": False}
# In the spelling of the families whose files do say it.
_IMPLIED: dict[str, dict[str, Any]] = {
    "gemma2|vaultgemma": _GEMMA | {"sliding_window_pattern": 2, "attn_logit_softcapping": 50},
    "gemma3(_text)?": _GEMMA | {"sliding_window_pattern": 6},
    "gemma3n(_text)?": _UNSCALED | {"sliding_window": 512, "sliding_window_pattern": 5},
    "gemma4.*": _UNSCALED | {"sliding_window_pattern": 6},
    "gpt_oss": _SINKS | {"sliding_window": 128, "sliding_window_pattern": 2},
    "flint|granite(moe)?_swa|hy_v4.*|deepseek_v4": _SINKS,
    "mimo_v2_flash": {"add_swa_attention_sink_bias": True},
    "cohere2|olmo3|exaone4": {"sliding_window_pattern": 4},
    "mistral": {"sliding_window": 4096},
    "llama4(_text)?": {"attention_chunk_size": 8192, "no_rope_layer_interval": 4},
    "qwen[23].*|smollm3": {"use_sliding_window": False},
    "qwen3_next|qwen3_5.*": {"full_attention_interval": 4},
    "gpt_neo|u?m?t5": _UNSCALED,
    "bloom": {"alibi": True},
}


def implied_keys(family: str) -> dict[str, Any]:
    matching = (keys for pattern, keys in _IMPLIED.items() if re.fullmatch(pattern, family))
    return {key: value for keys in matching for key, value in keys.items()}
