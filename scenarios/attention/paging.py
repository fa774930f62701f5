"""Where tokens lie in a paged cache. A slot is a token's place in `cache.flatten(0, 1)`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from sweeper import Site

from .problems import AppendingProblem, MlaDecodeProblem, PagedProblem

FP8 = torch.float8_e4m3fn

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


def new_positions(problem: AppendingProblem) -> Tensor:
    """[B,Sq]: where the new tokens belong."""
    count = problem.q.shape[1] if isinstance(problem, MlaDecodeProblem) else 1
    return problem.kv_lens[:, None] + torch.arange(-count, 0, device=problem.q.device)


def new_slots(problem: AppendingProblem) -> Tensor:
    """[B*Sq]: the slots of the new tokens."""
    requests = torch.arange(len(problem.kv_lens), device=problem.q.device)
    return slots_of(problem, requests[:, None], new_positions(problem)).flatten()


def new_kv(problem: AppendingProblem) -> tuple[Tensor, Tensor]:
    """Views of the new tokens, as [B,Sq,Hkv,D] and [B,Sq,Hkv,Dv]."""
    if isinstance(problem, MlaDecodeProblem):
        return problem.new_kv[:, :, None], problem.new_kv[:, :, None, : problem.latent_dim]
    return problem.new_k[:, None], problem.new_v[:, None]


def appends(problem: AppendingProblem) -> dict[str, tuple[Tensor, float]]:
    """For each cache, by its name: the tokens [B*Sq,...] that it is to get, and its scale."""
    if isinstance(problem, MlaDecodeProblem):
        return {"kv_cache": (problem.new_kv.flatten(0, 1), problem.k_scale)}
    return {
        "k_cache": (problem.new_k, problem.k_scale),
        "v_cache": (problem.new_v, problem.v_scale),
    }


def pools(problem: PagedProblem) -> tuple[Tensor, Tensor]:
    """Views of the K and V caches as [slots,Hkv,D] and [slots,Hkv,Dv]."""
    return problem.k_cache.flatten(0, 1), problem.v_cache.flatten(0, 1)


def quantised(values: Tensor, cache: Tensor, scale: float) -> Tensor:
    """`values` as `cache` holds them."""
    if cache.dtype != FP8:
        return values
    largest = torch.finfo(FP8).max
    return (values / scale).clamp_(-largest, largest).to(FP8)


def dequantised(stored: Tensor, scale: float, dtype: torch.dtype) -> Tensor:
    return stored.to(dtype).mul_(scale) if stored.dtype == FP8 else stored


def bits(stored: Tensor) -> Tensor:
    """A view that all of torch's indexing takes. Little of it takes fp8."""
    return stored.view(torch.uint8) if stored.dtype == FP8 else stored


def appender(problem: AppendingProblem) -> Callable[[], None]:
    """The append in stock PyTorch, for backends that have none of their own."""
    slots = new_slots(problem)
    jobs = [(getattr(problem, name).flatten(0, 1), *new) for name, new in appends(problem).items()]

    def append() -> None:
        for pool, new, scale in jobs:
            bits(pool).index_copy_(0, slots, bits(quantised(new, pool, scale)))

    return append


def indptr(lengths: Tensor) -> Tensor:
    """int32 [B+1]: where each of `lengths` starts when they are packed, and where the last ends."""
    return torch.cat([lengths.new_zeros(1), lengths]).cumsum(0, dtype=torch.int32)
