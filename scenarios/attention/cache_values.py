"""Reading and writing the values of a paged cache, whatever its dtype."""

import torch
from torch import Tensor

from sweeper import Write

from .paging import appends, bits, dequantised, new_slots, pools, quantised
from .problems import AppendingProblem, PagedProblem

JUNK = 100.0  # large enough to spoil an output that reads it, with scores still finite in fp16


def read_k(problem: PagedProblem, slots: Tensor) -> Tensor:
    """[*slots.shape,Hkv,D], in q's dtype."""
    return _read(pools(problem)[0], slots, problem.k_scale, problem.q.dtype)


def read_v(problem: PagedProblem, slots: Tensor) -> Tensor:
    return _read(pools(problem)[1], slots, problem.v_scale, problem.q.dtype)


def write_k(problem: PagedProblem, slots: Tensor, values: Tensor) -> None:
    pools(problem)[0][slots] = quantised(values, problem.k_cache, problem.k_scale)


def write_v(problem: PagedProblem, slots: Tensor, values: Tensor) -> None:
    pools(problem)[1][slots] = quantised(values, problem.v_cache, problem.v_scale)


def write_junk(problem: PagedProblem, slots: Tensor) -> None:
    junk = problem.q.new_full((), JUNK)
    write_k(problem, slots, junk)
    write_v(problem, slots, junk)


def take_out_new_tokens(problem: AppendingProblem) -> None:
    """Moves them from a filled cache into the inputs, so that storing them again is exact."""
    slots = new_slots(problem)
    for name, (new, scale) in appends(problem).items():
        new.copy_(_read(getattr(problem, name).flatten(0, 1), slots, scale, new.dtype))
    write_junk(problem, slots)


def appended(problem: AppendingProblem) -> list[Write]:
    slots, page_size = new_slots(problem), problem.k_cache.shape[1]
    index = (slots // page_size, slots % page_size)
    return [
        Write(name, index, quantised(new, problem.k_cache, scale))
        for name, (new, scale) in appends(problem).items()
    ]


def _read(pool: Tensor, slots: Tensor, scale: float, dtype: torch.dtype) -> Tensor:
    stored = bits(pool).index_select(0, slots.flatten()).view(pool.dtype)
    return torch.unflatten(dequantised(stored, scale, dtype), 0, slots.shape)
