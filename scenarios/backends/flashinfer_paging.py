"""A paged cache as FlashInfer describes it, and FlashInfer's append."""

from typing import NamedTuple

from torch import Tensor

from ..attention import paging
from ..attention.problems import PagedDecodeProblem, PagedProblem
from .appending import Append, stock_appender
from .operands import arange, head_dims, is_fp8

HEAD_DIMS = (64, 128, 256)


class PageList(NamedTuple):
    indptr: Tensor  # [B+1]: request b owns indices[indptr[b]:indptr[b+1]]
    indices: Tensor
    last_page_len: Tensor  # [B], from 1 to page_size


def page_list(p: PagedProblem) -> PageList:
    last, page_size = p.kv_lens - 1, p.k_cache.shape[1]
    counts = last // page_size + 1
    owned = arange(p.page_table.shape[1], p.q) < counts[:, None]
    return PageList(paging.indptr(counts), p.page_table[owned], last % page_size + 1)


def appender(p: PagedDecodeProblem) -> Append:
    """FlashInfer's kernel, where it fits. It copies bytes, so it cannot fill an fp8 cache."""
    from flashinfer import append_paged_kv_cache

    dim, v_dim = head_dims(p)
    if dim not in HEAD_DIMS or v_dim != dim or is_fp8(p):
        return stock_appender(p)
    indptr, indices, last_page_len = page_list(p)
    requests, positions, caches = arange(len(p.q), p.q), p.kv_lens - 1, (p.k_cache, p.v_cache)

    def append() -> None:
        append_paged_kv_cache(
            p.new_k, p.new_v, requests, positions, caches, indices, indptr, last_page_len
        )

    return append
