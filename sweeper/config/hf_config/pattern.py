"""The type of each layer, and the keys in which a layer differs from the others."""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from sweeper.config.hf_config import heads, unfamiliar
from sweeper.config.hf_config.block import Block, is_set
from sweeper.config.values import Count, Text

FULL, SLIDING, CHUNKED = "full_attention", "sliding_attention", "chunked_attention"
SPARSE, LINEAR, MAMBA = "sparse_attention", "linear", "mamba"
WINDOW = ("sliding_window", "sliding_window_size", "attention_window_size", "window_size")

_MOST_LAYERS = 10_000
_Layers = Annotated[Count, Field(ge=1, le=_MOST_LAYERS)]
_Types = Annotated[list[Text], Field(max_length=_MOST_LAYERS)]
_LAYERS = (
    *("num_decoder_layers", "decoder_layers", "num_hidden_layers", "n_layer", "n_layers"),
    *("num_layers", "num_transformer_layers"),
)
_TYPES = {  # by the spelling of a layer's type; None is a layer that mixes no tokens
    "full_attention|attention|global|full": FULL,
    "sliding_attention|sliding_window|local|sliding": SLIDING,
    "indexed_attention|.*(sparse|compressed).*": SPARSE,
    "mamba.*": MAMBA,
    "linear.*": LINEAR,
    "mlp|moe": None,
}
_CODES: dict[str, dict[str, str]] = {  # keys that give each layer a letter or a digit
    "hybrid_override_pattern": {"m": MAMBA, "*": FULL, "-": "mlp", "e": "moe"},  # Nemotron-H
    "attn_type_list": {"0": LINEAR, "1": FULL},  # MiniMax
    "hybrid_layer_pattern": {"0": FULL, "1": SLIDING},  # MiMo
    "sparse_attention_freq": {"0": FULL, "1": SPARSE},
}
_PERIODS = {  # the last layer of each period is full, and the others are of this type
    "full_attention_interval": LINEAR,
    "sliding_window_pattern": SLIDING,
    "_sliding_window_pattern": SLIDING,
    "global_attn_every_n_layers": SLIDING,
}
_FULL_LAYERS = {"attn_layer_indices": MAMBA, "full_attn_idxs": "conv"}  # and what the others are
_RULES = {*_PERIODS, *_FULL_LAYERS, "attn_layer_period", "attn_layer_offset", "attention_types"}
_RULES |= {"hybrid_layer_ids", "local_layer_ids", "global_attention_every_n_layers", "layer_switch"}
_RULES |= {"prefix_dense_sliding_window_pattern", "compress_rates", "max_window_layers"}
_OF_FULL_LAYERS = {
    "global_head_dim": "head_dim",
    "num_global_key_value_heads": "num_key_value_heads",
}
_BY_LAYER = (*heads.KEYS, *WINDOW, "num_attention_heads_per_layer")


class Layer(NamedTuple):
    type: str
    keys: dict[str, Any]  # in place of the model's


def read_layers(block: Block) -> tuple[list[Layer], bool]:
    """The layers, and whether that is all of them. A file with no count gives only a pattern."""
    lists = {key: one for key in _BY_LAYER if isinstance(one := block.keys.get(key), list)}
    lists = {key: one for key, one in lists.items() if is_set(one)}
    count = block.optional(_Layers, *_LAYERS) or max(map(len, lists.values()), default=None)
    if count and block.family == "longcat_flash" and not block.get("num_hidden_layers"):
        count *= 2  # each of its `num_layers` attends twice
    count = count and min(count, _MOST_LAYERS)
    types = _listed(block, count)
    is_whole = len(types) >= (count or 0) if types else bool(count)
    types = (types or _by_rule(block, count or 12))[:count]  # those of a draft head may follow
    crossing = {*(block.optional(list[Count], "cross_attention_layers") or ())}
    names = [_type("cross" if index in crossing else one) for index, one in enumerate(types)]
    if SPARSE not in names and unfamiliar.has_indexer(block):
        dense = FULL if FULL in names else SLIDING
        names = [SPARSE if name == dense else name for name in names]
    if not {SLIDING, SPARSE} & {*names} and _has_stray_window(block):
        block.unreadable.update(key for key in WINDOW if is_set(block.keys.get(key)))

    layers, own = [], block.optional(dict[int, dict[str, Any]], "per_layer_config") or {}
    by_type = {SLIDING: dict(_of_sliding_layers(block)), FULL: dict(_of_full_layers(block))}
    for index, name in enumerate(names):
        if name:
            keys = {key: one[index] for key, one in lists.items() if len(one) >= len(types)}
            if heads_here := keys.pop("num_attention_heads_per_layer", None):
                keys["num_attention_heads"] = heads_here
                block.understood.add("num_attention_heads_per_layer")
            alike = by_type[SLIDING if "sliding" in name else FULL]
            layers.append(Layer(name, keys | alike | own.get(index, {})))
    return layers, is_whole


def _type(spelling: str) -> str | None:
    text = spelling.strip().lower()
    return next((name for known, name in _TYPES.items() if re.fullmatch(known, text[:100])), text)


def _listed(block: Block, count: int | None) -> list[str]:
    """The types, where the file lists them."""
    types = block.optional(_Types, "layer_types", "layers_block_type", "attention_layers")
    block = block.changed(block.inner("sparse_attention_config").keys)
    for key, codes in _CODES.items():
        if isinstance(written := block.get(key), str | list):
            types = types or [codes.get(str(one).lower(), f"{key} {one}") for one in written]
    if ratios := block.optional(list[Count], "compress_ratios"):  # DeepSeek-V4
        types = types or [SPARSE if ratio else SLIDING for ratio in ratios]
    cycle = block.optional(_Types, "block_types") or []  # RecurrentGemma's attention is all local
    cycle = [SLIDING if one == "attention" else one for one in cycle]
    if re.fullmatch("[lg]+", letters := str(block.keys.get("sliding_window_pattern")).lower()):
        cycle = [SLIDING if letter == "l" else FULL for letter in letters]
    if cycle and not types:
        types = [cycle[index % len(cycle)] for index in range(count or len(cycle))]
    if types:  # these say the same in another way, or give way to the list
        block.understood.update(_RULES)
    return list(types or ())[:_MOST_LAYERS]


def _by_rule(block: Block, count: int) -> list[str]:
    first = block.positive("max_window_layers") or 0

    def types(full: Iterable[int], others: str) -> list[str]:
        indices = {*full}
        return [FULL if index in indices else others for index in range(count)]

    if period := block.positive("attn_layer_period"):  # Jamba
        return types(range(block.positive("attn_layer_offset") or 0, count, period), MAMBA)
    for key, others in _FULL_LAYERS.items():
        if (full := block.optional(list[Count], key)) is not None:
            return types(full, others)
    if full := block.inner("linear_attn_config").optional(list[Count], "full_attn_layers"):
        return types([number - 1 for number in full], LINEAR)  # it counts from 1
    for key, others in _PERIODS.items():
        if period := block.positive(key):
            block.understood.update(_PERIODS)
            return types(range(period - 1, count, period), others)
    if block.positive("attention_chunk_size"):  # Llama 4 has chunks wherever it has RoPE
        if with_rope := block.optional(list[Count], "no_rope_layers"):
            return [CHUNKED if flag else FULL for flag in with_rope]
        period = block.positive("no_rope_layer_interval") or count + 1
        return types(range(period - 1, count, period), CHUNKED)
    if not _has_window(block):
        return [FULL] * count
    block.unreadable.update(key for key in _OF_FULL_LAYERS if block.keys.get(key))
    if block.family == "qwen2_moe":
        return [SLIDING if index < first and index % 2 == 0 else FULL for index in range(count)]
    return types(range(0 if block.family == "qwen3_moe" else first), SLIDING)


def _has_window(block: Block) -> bool:
    """One that is in use, and shorter than the longest context."""
    windows = [window for key in WINDOW if is_set(window := block.keys.get(key))]
    if not windows or block.flag("use_sliding_window") is False:
        return False
    longest = block.positive("max_position_embeddings")
    return isinstance(windows[0], list) or not longest or (block.positive(*WINDOW) or 0) < longest


def _has_stray_window(block: Block) -> bool:
    """No layer slides, though no key says that none does."""
    return _has_window(block) and not block.keys.keys() & {"layer_types", "max_window_layers"}


def _of_full_layers(block: Block) -> Iterator[tuple[str, Any]]:
    if block.family.startswith("gemma4") and "per_layer_config" not in block.keys:
        yield "head_dim", 512
    for key, plain in _OF_FULL_LAYERS.items():
        # Gemma 4 has other KV heads there only if it takes V from K.
        is_off = plain != "head_dim" and block.flag("attention_k_eq_v") is False
        if (value := block.get(key)) is not None and not is_off:
            yield plain, value


def _of_sliding_layers(block: Block) -> Iterator[tuple[str, Any]]:
    if block.family == "mimo_v2_flash" and (shared := block.positive("num_key_value_heads")):
        yield "num_key_value_heads", 2 * shared
    for key in heads.KEYS:
        if (value := block.get(f"swa_{key}")) is not None:
            yield key, value
    if (value := block.get("num_sliding_attention_heads")) is not None:
        yield "num_attention_heads", value
    other = block.keys.get("attention_other_setting")  # Step 3.5
    if isinstance(other, dict) and other.get("attention_type") == SLIDING:
        keys = block.inner("attention_other_setting").keys
        yield from ((key, value) for key, value in keys.items() if key != "attention_type")
