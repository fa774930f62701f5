"""Finds the keys that were not understood and may yet bear on attention, by their words."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from sweeper.config import values
from sweeper.config.hf_config import heads
from sweeper.config.hf_config.block import Block, is_set

_QUALIFIER = r"(att(entio)?n|quer(y|ies)|(^|_)(q|qk|v)_|global|local|swa|slid|full|window|layer)"
_SPEAKS_OF = {  # a field of the geometry, so that the file cannot settle it
    "head_dim": re.compile(r"head_?(dim|size|width|channels)|(^d|dim|size)_(per_)?head$"),
    "kv_heads": re.compile(
        r"(kv|key|value).*(head|group)|(head|group).*(kv|key)|(query|att(entio)?n).*group"
        r"|group.*query|multi_?query|heads_(in|per)_group|gqa|mqa"
    ),
    "q_heads": re.compile(rf"{_QUALIFIER}.*heads|heads.*{_QUALIFIER}|^(n|num)_?heads?$"),
}
_WORDS = {"head_dim": "a head's size", "kv_heads": "KV heads", "q_heads": "query heads"}
_MAY_MATTER = re.compile(
    r"head|window|slid|chunk|spars|dilat|sink|soft_?cap|hybrid|compress|loop|_cycles|alibi"
    r"|(^|_)(swa|nsa|dsa|moba|mla|lsh|local|global|indexer)(_|$)|(kv|qk)_(dim|rank|channels)"
    r"|att(entio)?n.*(type|pattern|layers|interval|period|every|freq|span|range|radius|stride)"
    r"|att(entio)?n.*(block|top_?k|scal|cap|latent)|(linear|block|dense|lightning)_?att|layer_?(types|pattern)"
)
# Keys of other parts of a model, and those that change neither a kernel's shapes nor its maths.
_ELSEWHERE = re.compile(
    r"vision|visual|image|video|audio|speech|encoder|perceiver|resampler|projector|pool|classif"
    r"|mamba|ssm|^linear_|^kda_|^index(er)?_|ngram|mtp|nextn|medusa|draft|lm_head|norm_head"
    r"|expert|moe|mlp|ffn|feed_forward|router|decoder_sparse_step|activation|^hc_|gate|quant"
    r"|^(final|output)_|vocab|token_(id|index)|rope|rotary|theta|norm|drop|(?<!sink)_bias$|_init"
    r"|fp32|alibi_bias_max|use_nope|compressor|pruned_heads|attention_value_scale|attn_res_block"
)
_RECURRENT = re.compile(r"mamba|ssm|^linear_.*(att|head|conv)|^kda_")
_INDEXER = re.compile(r"^index(er)?_|^sparse_attention_config$")
_ORDINARY = re.compile(
    r"(multi_?head|multi_?query|grouped_query|full|global|original_full|bi|uni).*"
)
_NESTING = re.compile("attn|attention|block|layer")


def unsettled(block: Block, geometry: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Each field that such a key speaks of, and does not merely repeat, with the cause."""
    for key, content in _unread(block):
        field = _field(key)
        if field and not _agrees(content, geometry.get(field)):
            yield field, f"the unfamiliar key '{key[:60]}' speaks of {_WORDS[field]}"


def passed_over(block: Block) -> Iterator[str]:
    """The other keys that may matter."""
    yield from sorted(block.unreadable)
    for key, _ in _unread(block):
        if _MAY_MATTER.search(key) and not _field(key):
            yield key
    for key in ("attn_type", "attention_type"):
        if (kind := block.text(key)) and not _ORDINARY.fullmatch(kind):
            yield key


def has_recurrent_keys(block: Block) -> bool:
    return _has(block, _RECURRENT)


def has_indexer(block: Block) -> bool:
    """An indexer picks the keys that a query sees."""
    return _has(block, _INDEXER)


def _has(block: Block, words: re.Pattern[str]) -> bool:
    return any(words.search(key[:200]) and is_set(one) for key, one in block.keys.items())


def _field(key: str) -> str | None:
    return next((field for field, words in _SPEAKS_OF.items() if words.search(key)), None)


def _agrees(content: Any, value: int | None) -> bool:
    return all(str(item).removesuffix(".0") == str(value) for item in values.listed(content))


def _unread(block: Block) -> Iterator[tuple[str, Any]]:
    known = block.understood | heads.KEYS | {"attn_type", "attention_type"}
    known |= {"chunk_size"} if has_recurrent_keys(block) else set()  # that of their scan
    known |= {"attn_scale"} if "attn_temperature_tuning" in block.keys else set()  # applied to q
    return _leaves({key: one for key, one in block.keys.items() if key not in known})


def _leaves(keys: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The keys that are set, with those of the attention's and the layers' own blocks."""
    for key, content in keys.items():
        if is_set(content) and not _ELSEWHERE.search(key := key[:200]):
            yield key, content
            for inner in values.listed(content) if _NESTING.search(key) else ():
                if isinstance(inner, dict):
                    yield from _leaves(inner)
