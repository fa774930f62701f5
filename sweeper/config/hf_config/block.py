"""The language model's keys in a config.json. A block remembers which of them were understood."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sweeper.config import values
from sweeper.config.json_object import once
from sweeper.errors import ConfigError
from sweeper.plan import limits

Q_HEADS = (
    *("num_attention_heads", "n_head", "n_heads", "num_heads", "decoder_attention_heads"),
    *("num_query_heads", "attention_heads"),
)
_LANGUAGE_MODEL = ("thinker_config", "text_config", "llm_config", "language_config")


class Unsettled(Exception):
    """The file does not settle a field of the geometry. The message says why."""


@dataclass(frozen=True)
class Block:
    keys: dict[str, Any]
    where: str
    understood: set[str] = field(default_factory=set)
    unreadable: set[str] = field(default_factory=set)  # known keys, with a value of another kind

    @property
    def family(self) -> str:
        return self.text("model_type")

    def changed(self, keys: Mapping[str, Any]) -> "Block":
        """The same for one layer, which has values of its own."""
        return replace(self, keys=self.keys | dict(keys))

    def get(self, key: str) -> Any:
        self.understood.add(key)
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
                    raise Unsettled(f"{key} differs between layers")
                by_key[key] = counts.pop()
        if len(set(by_key.values())) > 1:
            raise Unsettled(" and ".join(f"{k}={n}" for k, n in by_key.items()) + " disagree")
        return next(iter(by_key.values()), None)

    def optional(self, kind: Any, *spellings: str) -> Any:
        """The first of `spellings` that has a value. An odd one is reported, and not refused."""
        for key, content in [(key, self.get(key)) for key in spellings]:
            try:
                if content is not None and (is_set(content) or isinstance(content, list)):
                    return values.read(kind, content, key)
            except ConfigError:
                self.unreadable.add(key)
        return None

    def positive(self, *spellings: str, kind: Any = values.Count) -> Any:
        """Files turn a feature off with null, false, 0 or -1."""
        number = self.optional(kind, *(key for key in spellings if is_set(self.get(key))))
        return number if number and number > 0 else None

    def inner(self, key: str) -> "Block":
        content = self.get(key)
        return Block(content if isinstance(content, dict) else {}, f"{self.where}{key}.")


def is_set(content: Any) -> bool:
    off = ("false", "null", "0", "-1")
    return any(one and str(one)[:9].strip().lower() not in off for one in values.listed(content))


def language_model(keys: dict[str, Any], source: str) -> Block:
    block = Block(keys, f"{source}: ")
    for name in _LANGUAGE_MODEL:
        if isinstance(block.get(name), dict):
            inner = block.inner(name)
            if _has_heads(inner) or not _has_heads(block):
                block = inner.changed({"model_type": inner.family or block.family})
    attention = block.inner("attn_config")  # MPT and DBRX
    return block.changed(attention.keys | {"model_type": block.family})


def _has_heads(block: Block) -> bool:
    return any(block.keys.get(key) is not None for key in Q_HEADS)
