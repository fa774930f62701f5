"""The least that attention must compute and move. Only the keys that are seen count."""

from collections.abc import Sequence

from sweeper import Shape, Work

from .paging import SPARE_PAGES, pages_for
from .variant import Variant


def pairs(queries: int, keys: int, causal: bool, variant: Variant) -> int:
    """The (query, key) pairs of one request. A causal mask is aligned bottom-right."""
    if not causal and not variant.is_local:
        return queries * keys

    def of_prompt(tokens: int) -> int:
        chunks, rest = divmod(tokens, variant.chunk or tokens + 1)
        return chunks * of_chunk(variant.chunk or 0) + of_chunk(rest)

    def of_chunk(tokens: int) -> int:
        widest = min(tokens, variant.window or tokens)
        return tokens * widest - widest * (widest - 1) // 2

    return of_prompt(keys) - of_prompt(keys - queries)


def dense_work(shape: Shape, batch: int, queries: int, keys: int, causal: bool) -> Work:
    variant = Variant.of(shape)
    seen, of_q = batch * variant.keys_seen(queries, keys), batch * queries * _q_token_bytes(shape)
    return Work(
        flops=batch * pairs(queries, keys, causal, variant) * _pair_flops(shape),
        bytes=of_q + seen * _kv_token_bytes(shape),
        memory=of_q + batch * keys * _kv_token_bytes(shape),
        columns={"kv_tokens": batch * keys},
    )


def backward_work(shape: Shape, batch: int, queries: int, keys: int, causal: bool) -> Work:
    """Five products for the forward's two. Each tensor has its gradient, and a row its lse."""
    forward, lse = (
        dense_work(shape, batch, queries, keys, causal),
        4 * batch * queries * shape.q_heads,
    )
    seen = batch * pairs(queries, keys, causal, Variant.of(shape))
    return Work(
        flops=seen * 2 * shape.q_heads * (3 * shape.head_dim + 2 * shape.v_head_dim),
        bytes=2 * (forward.bytes or 0) + lse,
        memory=6 * forward.footprint,  # with the check's forward pass, and its reference in fp32
        columns=forward.columns,
    )


def paged_work(
    shape: Shape, q_lens: Sequence[int], appended: int = 0, v_in_k: bool = False
) -> Work:
    variant, kv_lens, page_size = Variant.of(shape), shape["kv_lens"], shape["page_size"]
    requests = list(zip(q_lens, kv_lens, strict=True))
    seen = sum(variant.keys_seen(*request) for request in requests)
    pages = [pages_for(length, page_size) for length in kv_lens]
    slots, table_bytes = (sum(pages) + SPARE_PAGES) * page_size, 4 * len(pages) * max(pages)
    of_q, kv_token = sum(q_lens) * _q_token_bytes(shape), _kv_token_bytes(shape, v_in_k)
    return Work(
        flops=sum(pairs(*request, True, variant) for request in requests) * _pair_flops(shape),
        bytes=of_q + (seen + appended) * kv_token,
        memory=of_q + (slots + appended) * kv_token + table_bytes,
        columns={"kv_tokens": sum(kv_lens), "kv_bytes": seen * kv_token},
    )


def _pair_flops(shape: Shape) -> int:
    return 2 * shape.q_heads * (shape.head_dim + shape.v_head_dim)


def _q_token_bytes(shape: Shape) -> int:
    """Of q and the output."""
    return shape.q_heads * (shape.head_dim + shape.v_head_dim) * shape.element_size


def _kv_token_bytes(shape: Shape, v_in_k: bool = False) -> int:
    size = 1 if shape.params.get("kv_dtype") == "fp8" else shape.element_size
    return shape.kv_heads * (shape.head_dim + (0 if v_in_k else shape.v_head_dim)) * size
