"""Where tokens lie in a paged cache. A slot is a token's place in `cache.flatten(0, 1)`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from sweeper import Site

from .problems import PagedDecodeProblem, PagedProblem

# Page 0, as in serving engines, and one among the shuffled pages. The order of keys does not matter
# to attention, so without the second a lone request could be read without its page table.
SPARE_PAGES = 2


@dataclass(frozen=True)
class Paging:
    """A batch's pages, on the host."""

    pages: int
    table: Tensor  # int32 [B,max_pages]
    unused_slots: Tensor  # the spare pages, and the rest of each request's last page


def pages_for(length: int, page_size: int) -> int:
    return -(-length // page_size)


def paging(site: Site) -> Paging:
    shape = site.shape
    return _paging(tuple(shape["kv_lens"]), shape["page_size"], shape["page_order"], site.seed)


@lru_cache(maxsize=1)
def _paging(kv_lens: tuple[int, ...], page_size: int, order: str, seed: int) -> Paging:
    lengths = torch.tensor(kv_lens)
    counts = (lengths - 1) // page_size + 1
    used = int(counts.sum())
    if order == "shuffled":
        generator = torch.Generator().manual_seed(seed % 2**63)
        pages = 1 + torch.randperm(used, generator=generator, dtype=torch.int32)
        gap = 1 + used // 2
        pages += pages >= gap
    else:
        pages, gap = 1 + torch.arange(used, dtype=torch.int32), 1 + used
    owned = torch.arange(int(counts.max())) < counts[:, None]
    table = torch.zeros(owned.shape, dtype=torch.int32).masked_scatter_(owned, pages)

    offsets = torch.arange(page_size)
    last_pages = pages[counts.cumsum(0) - 1, None].long() * page_size + offsets  # [B,page_size]
    tails = last_pages[offsets > (lengths[:, None] - 1) % page_size]
    return Paging(used + SPARE_PAGES, table, torch.cat([offsets, gap * page_size + offsets, tails]))


def slots_of(problem: PagedProblem, requests: Tensor, positions: Tensor) -> Tensor:
    """The int64 slots of these positions of these requests. The two broadcast together."""
    page_size = problem.k_cache.shape[1]
    pages = problem.page_table[requests, positions // page_size]
    return pages.long() * page_size + positions % page_size


def new_slots(problem: PagedDecodeProblem) -> Tensor:
    """The slot of each request's new token."""
    requests = torch.arange(len(problem.kv_lens), device=problem.q.device)
    return slots_of(problem, requests, problem.kv_lens - 1)


def pools(problem: PagedProblem) -> tuple[Tensor, Tensor]:
    """Views of the K and V caches as [slots,Hkv,D]."""
    return problem.k_cache.flatten(0, 1), problem.v_cache.flatten(0, 1)


def appender(problem: PagedDecodeProblem) -> Callable[[], None]:
    """The append in stock PyTorch, for backends that have none of their own."""
    slots, (k_pool, v_pool) = new_slots(problem), pools(problem)

    def append() -> None:
        k_pool.index_copy_(0, slots, problem.new_k)
        v_pool.index_copy_(0, slots, problem.new_v)

    return append


def indptr(lengths: Tensor) -> Tensor:
    """int32 [B+1]: where each of `lengths` starts when they are packed, and where the last ends."""
    return torch.cat([lengths.new_zeros(1), lengths]).cumsum(0, dtype=torch.int32)
