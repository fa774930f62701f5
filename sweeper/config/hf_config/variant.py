"""What sets one layer apart from plain attention."""

import math
from collections.abc import Iterator
from typing import Any

from sweeper.config.hf_config import heads
from sweeper.config.hf_config.block import Block
from sweeper.config.hf_config.pattern import CHUNKED, FULL, SLIDING, SPARSE, WINDOW
from sweeper.config.values import Flag, Number
from sweeper.errors import brief

_HYBRID = ("hybrid", "hybrid_sliding")


def read_variant(block: Block, layer_type: str, head_dim: int) -> dict[str, Any]:
    window, chunk = _window(block), block.positive("attention_chunk_size")
    slides = "sliding" in layer_type
    sinks = [block.optional(Flag, f"add_{kind}_attention_sink_bias") for kind in ("full", "swa")]
    scale = _scale(block, head_dim)
    variant = {
        "window": slides and window,
        "chunk": layer_type == CHUNKED and chunk,
        "softcap": block.positive("attn_logit_softcapping", "attn_logit_softcap", kind=Number),
        "sinks": sinks[slides],
        "scale": scale and not math.isclose(scale, head_dim**-0.5) and scale,
    }
    return {key: value for key, value in variant.items() if value}


def beyond_variants(block: Block, layer_type: str) -> Iterator[str]:
    """What the layer has that no parameter of a scenario can say."""
    if layer_type == SPARSE:
        yield "the sparsity of its attention"
    if "sliding" in layer_type and not block.keys.keys() & {*WINDOW}:
        yield "a window whose size its config.json does not give"
    if layer_type in _HYBRID:
        yield "the recurrent or convolutional part beside its attention"
    elif layer_type not in (FULL, SLIDING, CHUNKED, SPARSE):
        yield f"whatever the layer type {brief(layer_type)} means"
    alibi = [block.text(key) for key in ("alibi", "use_alibi", "position_embedding_type")]
    if {"true", "alibi"} & {*alibi}:
        yield "ALiBi"


def _window(block: Block) -> int | None:
    window = block.positive(*WINDOW)
    if block.flag("use_sliding_window") is False or not window:
        return None
    if block.family == "mimo_v2_flash" and (earlier := block.positive("sliding_window_size")):
        return int(earlier + 1)  # it does not count the query's own key
    return int(window)


def _scale(block: Block, head_dim: int) -> float | None:
    if scalar := block.positive("query_pre_attn_scalar", kind=Number):
        return float(scalar**-0.5)
    if stated := block.positive("attention_multiplier", "softmax_scale", kind=Number):
        return float(stated)
    if block.flag("scale_attn_weights") is False:
        return 1.0
    if block.family in ("inkling", "inkling_text"):
        return 1 / head_dim
    if block.family.startswith("zamba"):
        return math.sqrt(2 / head_dim)
    if not heads.is_latent(block):
        return None
    rope = block.inner("rope_scaling" if block.get("rope_scaling") else "rope_parameters")
    factor, weight = (rope.positive(key, kind=Number) for key in ("factor", "mscale_all_dim"))
    yarn = 1 + 0.1 * weight * math.log(factor) if weight and factor and factor > 1 else 1
    return float(head_dim**-0.5 * yarn * yarn)
