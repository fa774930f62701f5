"""The parameters that attention scenarios share, and how a batch's lengths follow from them."""

import math
from collections.abc import Sequence
from typing import Any

from sweeper import ConfigError, Param, Shape

GEOMETRY = ("q_heads", "kv_heads", "head_dim", "v_head_dim")
MAX_BATCH = 2**16  # a row lists every request's length
MAX_LENGTH = 2**31 - 1  # lengths and page tables are int32

# In the worst row of a kernel that rounds q and its weights to e4m3. A fault scores 0.3 or more.
_FP8_Q_TOLERANCE = 0.25

SCALE = Param(
    "number", "the factor on q.k (head_dim ** -0.5)", minimum=1e-4, maximum=100, opt_in=True
)
VARIANT = {
    "window": Param(
        "count", "a query sees so many keys, its own included", maximum=MAX_LENGTH, opt_in=True
    ),
    "chunk": Param(
        "count", "a query sees the keys of its own chunk only", maximum=MAX_LENGTH, opt_in=True
    ),
    "softcap": Param(
        "number", "scores become softcap * tanh(score / softcap)", maximum=1000, opt_in=True
    ),
    "sinks": Param("flag", "each head's softmax has one more logit", default=False, opt_in=True),
    "scale": SCALE,
}
KV_DTYPE = Param(
    "text",
    "of the cache: fp8 is e4m3, and auto is the same as dtype",
    default="auto",
    choices=("auto", "fp8", "bf16", "fp16", "fp32"),
    opt_in=True,
)
PAGING = {
    "page_size": Param(
        "count", "tokens in a page; 1 is a pool of token slots", default=1, maximum=MAX_LENGTH
    ),
    "page_order": Param(
        "text", "how pages lie in the cache", default="shuffled", choices=("shuffled", "sequential")
    ),
}
PREFIX = Param("count", "tokens already cached in each request", default=0, minimum=0)
RAGGED_BATCH = Param("count", "requests (1, unless lengths are listed)", maximum=MAX_BATCH)
SPREAD = Param(
    "number",
    "lengths run evenly from (1 - spread) x the longest up to the longest",
    default=0.5,
    minimum=0,
    from_lengths=True,
)
CONTEXT = Param(
    "count",
    "tokens of the longest request, counting the new ones",
    maximum=MAX_LENGTH,
    from_lengths=True,
)
KV_LENS = Param("lengths", "each request's tokens, counting the new ones", maximum=MAX_LENGTH)


def opt_ins(shape: Shape) -> list[str]:
    """What a backend cannot be expected to take, though no parameter says so."""
    return ["v_head_dim"] if shape.v_head_dim != shape.head_dim else []


def lossy_tolerance(shape: Shape) -> float | None:
    return _FP8_Q_TOLERANCE if shape.params.get("kv_dtype") == "fp8" else None


def resolve_variant(shape: Shape) -> dict[str, Any]:
    """A value that only spells out the default becomes the default, and so is the same point."""
    resolved: dict[str, Any] = {}
    scale, kv_dtype = shape.params.get("scale"), shape.params.get("kv_dtype")
    if scale and math.isclose(scale, shape.head_dim**-0.5):
        resolved["scale"] = None
    if kv_dtype == shape.dtype:
        resolved["kv_dtype"] = KV_DTYPE.default
    elif kv_dtype not in (None, "auto", "fp8"):
        raise ConfigError(
            f"kv_dtype={kv_dtype} with dtype={shape.dtype}: a cache is fp8, or has the dtype of q"
        )
    return resolved


def resolve_paged_decode(shape: Shape) -> dict[str, Any]:
    return resolve_variant(shape) | _decode_lengths(shape)


def resolve_paged_prefill(shape: Shape) -> dict[str, Any]:
    return resolve_variant(shape) | _prefill_lengths(shape)


def _decode_lengths(shape: Shape) -> dict[str, Any]:
    if shape["kv_lens"] is None:
        kv_lens = _spread_out(shape, "context", instead="kv_lens")
        return {"batch": len(kv_lens), "kv_lens": kv_lens}
    return _listed(shape, "kv_lens") | _agreed(shape, "context", max(shape["kv_lens"]), "kv_lens")


def _prefill_lengths(shape: Shape) -> dict[str, Any]:
    q_lens, kv_lens, prefix = shape["q_lens"], shape["kv_lens"], shape["prefix"]
    if q_lens is None and kv_lens is None:
        q_lens = _spread_out(shape, "q_len", instead="q_lens")
        resolved = {"batch": len(q_lens)}
    else:
        resolved = _listed(shape, "kv_lens" if q_lens is None else "q_lens")
    if q_lens is None:
        q_lens = [shape["q_len"] or length - prefix for length in kv_lens]
    if kv_lens is None:
        kv_lens = [prefix + length for length in q_lens]

    if len(q_lens) != len(kv_lens):
        raise ConfigError(f"q_lens lists {len(q_lens)} requests but kv_lens lists {len(kv_lens)}")
    for request, (queries, keys) in enumerate(zip(q_lens, kv_lens, strict=True)):
        if queries < 1:
            raise ConfigError(f"kv_lens: request {request} has no token after prefix={prefix}")
        if queries > keys:
            raise ConfigError(
                f"q_lens: request {request} has {queries} query tokens but kv_lens gives it {keys}."
                " kv_lens counts the query tokens too"
            )
        if prefix and keys - queries != prefix:
            raise ConfigError(
                f"prefix={prefix} contradicts request {request}, which has {keys - queries} cached"
                " tokens. Leave prefix out"
            )
    cached = {keys - queries for queries, keys in zip(q_lens, kv_lens, strict=True)}
    return (
        resolved
        | _agreed(shape, "q_len", max(q_lens), "q_lens")
        | {"prefix": cached.pop() if len(cached) == 1 else None}
        | {"q_lens": list(q_lens), "kv_lens": list(kv_lens)}
    )


def _spread_out(shape: Shape, key: str, instead: str) -> list[int]:
    longest, batch, spread = shape[key], shape["batch"] or 1, shape["spread"]
    if longest is None:
        raise ConfigError(f"{key} is missing: give {key}=N, or list the lengths as {instead}=[...]")
    if not 0 <= spread <= 1:
        raise ConfigError(f"spread={spread} must be from 0 (equal lengths) to 1")
    if batch == 1:
        return [longest]
    span = min(int(spread * longest), longest - 1)
    return [longest - span + span * request // (batch - 1) for request in range(batch)]


def _listed(shape: Shape, key: str) -> dict[str, Any]:
    lengths: Sequence[int] = shape[key]
    if not 1 <= len(lengths) <= MAX_BATCH:
        raise ConfigError(f"{key} lists {len(lengths)} requests; it takes 1 to {MAX_BATCH}")
    if shape["spread"] not in (None, SPREAD.default):
        raise ConfigError(f"spread has no effect where {key} lists the lengths. Leave spread out")
    return _agreed(shape, "batch", len(lengths), key) | {"spread": None}


def _agreed(shape: Shape, key: str, value: int, source: str) -> dict[str, Any]:
    if shape[key] not in (None, value):
        raise ConfigError(
            f"{key}={shape[key]} contradicts {source}, which makes it {value}. Leave {key} out"
        )
    return {key: value}
