"""The least that attention must compute and move."""

from collections.abc import Sequence
from dataclasses import replace

from sweeper import Shape, Work

from .paging import SPARE_PAGES, pages_for


def pairs(queries: int, keys: int, causal: bool) -> int:
    """The (query, key) pairs of one request. A causal mask is aligned bottom-right."""
    return queries * keys - (queries * (queries - 1) // 2 if causal else 0)


def dense_work(shape: Shape, batch: int, queries: int, keys: int, causal: bool) -> Work:
    return _work(shape, batch * pairs(queries, keys, causal), batch * queries, batch * keys)


def paged_work(shape: Shape, q_lens: Sequence[int], appended: int = 0) -> Work:
    kv_lens, page_size = shape["kv_lens"], shape["page_size"]
    all_pairs = sum(pairs(q, kv, causal=True) for q, kv in zip(q_lens, kv_lens, strict=True))
    pages = [pages_for(length, page_size) for length in kv_lens]
    slots = (sum(pages) + SPARE_PAGES) * page_size
    page_table_bytes = 4 * len(pages) * max(pages)
    return replace(
        _work(shape, all_pairs, sum(q_lens), sum(kv_lens), appended),
        memory=_bytes(shape, sum(q_lens), slots + appended) + page_table_bytes,
    )


def _work(shape: Shape, all_pairs: int, q_tokens: int, kv_tokens: int, appended: int = 0) -> Work:
    return Work(
        flops=4 * shape.q_heads * shape.head_dim * all_pairs,
        bytes=_bytes(shape, q_tokens, kv_tokens + appended),
        columns={"kv_tokens": kv_tokens},
    )


def _bytes(shape: Shape, q_tokens: int, kv_tokens: int) -> int:
    """Of q and the output, and of K and V."""
    heads = q_tokens * shape.q_heads + kv_tokens * shape.kv_heads
    return 2 * heads * shape.head_dim * shape.element_size
