"""A model's geometry from its Hugging Face config.json. Nothing is guessed, and no code is run."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sweeper.config import values
from sweeper.config.hub import find_config
from sweeper.config.json_object import once, parse_object
from sweeper.config.model import LayerGroup, Model
from sweeper.errors import ConfigError, brief
from sweeper.plan import limits
from sweeper.text import read_text

MAX_SIZE = 8 * 2**20

_Q_HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "decoder_attention_heads")
_KV_HEADS = ("num_key_value_heads", "num_kv_heads", "n_kv_heads", "n_head_kv", "kv_n_heads")
_HEAD_DIM = ("head_dim", "attention_head_dim", "kv_channels", "d_kv")
_HIDDEN = ("hidden_size", "n_embd", "n_embed", "d_model", "dim")
_KV_SWITCHES = ("multi_query", "multi_query_attention", "multi_query_group_num")
_LANGUAGE_MODEL = ("thinker_config", "text_config", "llm_config", "language_config")

_SPEAKS_OF_KV_HEADS = re.compile(
    r"(kv|key|value).*(head|group)|(head|group).*(kv|key)|query.*group|group.*query|multi_?query"
    r"|heads_(in|per)_group|gqa|mqa"
)
_SPEAKS_OF_HEAD_DIM = re.compile(r"head_?(dim|size|width|channels)|(^d|dim|size)_(per_)?head$")
# Families whose code has a default of its own for a key that the file leaves out.
_OWN_KV_DEFAULT = re.compile(r"gemma|mi[sx]tral|qwen[23]|llama4|gpt_oss|starcoder2|bigcode|falcon")
_OWN_HEAD_DIM_DEFAULT = re.compile(r"gemma|qwen3|llama4|gpt_oss")


class _Unsettled(Exception):
    """The file does not settle a field of the geometry. The message says why."""


@dataclass(frozen=True)
class _Block:
    """The keys of the language model."""

    keys: dict[str, Any]
    where: str

    def get(self, key: str) -> Any:
        content = once(self.keys.get(key), f"{self.where}{key}")
        return None if isinstance(content, str) and content.lower() in ("", "null") else content

    def flag(self, key: str) -> bool | None:
        content = self.get(key)
        return None if content is None else values.read(values.Flag, content, f"{self.where}{key}")

    def text(self, key: str) -> str:
        return str(self.get(key) or "").strip().lower()

    def count(self, *spellings: str) -> int | None:
        """The value that all those of `spellings` have that are there."""
        by_key = {}
        for key in spellings:
            if (content := self.get(key)) is not None:
                where, items = f"{self.where}{key}", values.listed(content)
                counts = {values.count(item, where, limits.DIMENSION) for item in items}
                if len(counts) != 1:
                    raise _Unsettled(f"{key} differs between layers")
                by_key[key] = counts.pop()
        if len(set(by_key.values())) > 1:
            raise _Unsettled(" and ".join(f"{k}={n}" for k, n in by_key.items()) + " disagree")
        return next(iter(by_key.values()), None)

    def unfamiliar(self, pattern: re.Pattern[str], known: Sequence[str], agreed: int) -> str | None:
        """A key that matches `pattern`, is not `known`, and does not merely repeat `agreed`."""
        for key, content in _leaves(self.keys):
            silent = content is None or content is False or str(content) == str(agreed)
            if key not in known and not silent and pattern.search(key[:200]):
                return key
        return None


def read_hf_config(source: str, given: Mapping[str, int]) -> Model:
    """The model in a file, a folder or on the hub. The `given` fields replace the file's."""
    name, path = find_config(source)
    text = read_text(path, MAX_SIZE)
    after_title = re.search(r"^[ \t]*[{[]", text, re.M)
    start = after_title.start() if after_title else 0
    keys = parse_object(text[start:], source, line=text.count("\n", 0, start) + 1)
    block = _language_model(keys, source)
    readers = {"q_heads": _q_heads, "kv_heads": _kv_heads, "head_dim": _head_dim, "hidden": _hidden}
    geometry, unsettled = {}, {}
    for field, read in readers.items():
        try:
            geometry[field] = given[field] if field in given else read(block)
        except _Unsettled as why:
            if field != "hidden":  # few scenarios use it, and those ask for it
                unsettled[field] = str(why)
    if unsettled:
        causes = "; ".join(dict.fromkeys(unsettled.values()))
        needed = " ".join(f"model.{field}=N" for field in unsettled)
        raise ConfigError(f"{source} does not settle the geometry: {causes}.\nGive {needed}")
    return Model(name, geometry, (LayerGroup(name="full", left_out=tuple(_left_out(block))),))


def _language_model(keys: dict[str, Any], source: str) -> _Block:
    block = _Block(keys, f"{source}: ")
    for name in _LANGUAGE_MODEL:
        inner = block.get(name)
        if isinstance(inner, dict) and (_has_heads(inner) or not _has_heads(block.keys)):
            block = _Block(inner, f"{block.where}{name}.")
    attention = block.get("attn_config")  # MPT and DBRX
    return _Block(block.keys | attention, block.where) if isinstance(attention, dict) else block


def _has_heads(keys: Mapping[str, Any]) -> bool:
    return any(keys.get(key) is not None for key in _Q_HEADS)


def _leaves(keys: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The keys, with those of the attention's and the layers' own blocks."""
    for key, content in keys.items():
        yield key, content
        if re.search("attn|attention|block|layer", key):
            for inner in values.listed(content):
                if isinstance(inner, dict):
                    yield from _leaves(inner)


def _q_heads(block: _Block) -> int:
    if heads := block.count(*_Q_HEADS):
        return heads
    raise _Unsettled("it has no head count for the language model, but for a vision tower at most")


def _hidden(block: _Block) -> int:
    if hidden := block.count(*_HIDDEN):
        return hidden
    raise _Unsettled("it has neither head_dim nor hidden_size")


def _kv_heads(block: _Block) -> int:
    _refuse_mla(block)
    stated = _stated_kv_heads(block)
    heads = stated or _q_heads(block)
    if key := block.unfamiliar(_SPEAKS_OF_KV_HEADS, (*_KV_HEADS, *_KV_SWITCHES, *_HEAD_DIM), heads):
        raise _Unsettled(f"the unfamiliar key {brief(key)} speaks of KV heads")
    family = block.text("model_type")
    if not stated and _OWN_KV_DEFAULT.search(family) and not block.keys.keys() & set(_KV_HEADS):
        raise _Unsettled(f"it leaves the KV heads to a default in the code of {brief(family)}")
    return heads


def _stated_kv_heads(block: _Block) -> int | None:
    if block.flag("new_decoder_architecture"):  # Falcon then ignores multi_query
        return block.count(*_KV_HEADS) or _q_heads(block)
    if block.flag("multi_query") or block.text("attn_type") == "multiquery_attention":
        return 1
    if block.flag("multi_query_attention"):  # ChatGLM
        heads = block.count("multi_query_group_num", *_KV_HEADS)
    elif block.text("attn_type") == "grouped_query_attention":
        heads = block.count(*_KV_HEADS)
    else:
        unshared = block.flag("multi_query") is False
        return block.count(*_KV_HEADS) or (_q_heads(block) if unshared else None)
    if not heads:
        raise _Unsettled("it groups the queries, but does not say in how many groups")
    return heads


def _head_dim(block: _Block) -> int:
    _refuse_mla(block)
    if stated := block.count(*_HEAD_DIM):
        return block.count(*_HEAD_DIM, "v_head_dim") or stated
    heads, hidden, family = _q_heads(block), _hidden(block), block.text("model_type")
    if key := block.unfamiliar(_SPEAKS_OF_HEAD_DIM, _HEAD_DIM, hidden // heads):
        raise _Unsettled(f"the unfamiliar key {brief(key)} speaks of a head's size")
    if _OWN_HEAD_DIM_DEFAULT.search(family):
        raise _Unsettled(f"it leaves head_dim to a default in the code of {brief(family)}")
    if hidden % heads:
        raise _Unsettled(f"it has no head_dim, and {heads} heads do not divide a width of {hidden}")
    return hidden // heads


def _refuse_mla(block: _Block) -> None:
    if block.get("kv_lora_rank") or block.get("qk_nope_head_dim"):
        raise _Unsettled("it uses latent attention (MLA), which has no single geometry")


def _left_out(block: _Block) -> Iterator[str]:
    window = block.get("sliding_window") or block.get("sliding_window_size")
    layers = [str(kind).lower() for kind in values.listed(block.get("layer_types") or [])]
    sliding = layers.count("sliding_attention")
    in_use = block.flag("use_sliding_window") is not False and (sliding or not layers)
    if window and in_use and not _spans_everything(window, block.get("max_position_embeddings")):
        where = f" on {sliding} of {len(layers)} layers" if sliding < len(layers) else ""
        yield f"a sliding window of {_shown(window)} tokens{where}"
    if chunk := block.get("attention_chunk_size"):
        yield f"attention in chunks of {_shown(chunk)} tokens"
    if cap := block.get("attn_logit_softcapping"):
        yield f"a soft cap of {_shown(cap)} on the scores"
    if "true" in (block.text("alibi"), block.text("use_alibi")):
        yield "ALiBi"


def _spans_everything(window: Any, longest: Any) -> bool:
    with suppress(TypeError, ValueError, OverflowError):
        return float(window) >= float(longest)
    return False


def _shown(content: Any) -> str:
    text = str(content).removesuffix(".0")
    return text if re.fullmatch(r"[\w.]{1,20}", text) else brief(content)
