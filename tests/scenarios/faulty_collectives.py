"""Backends with one fault each, and honest ones, for sweeps of the scenarios that span ranks."""

import torch
import torch.distributed as dist

from sweeper import Run
from sweeper.scenarios.backends import process_group


def naive(problem):
    def run():
        parts = [torch.empty_like(problem.x) for _ in range(problem.group.size())]
        dist.all_gather(parts, problem.x, group=problem.group)
        return sum(parts)  # rounds after every addition

    return run


def stays_finite(problem):
    reduce = process_group.allreduce(problem)

    def run():
        out = reduce()
        if not out.isfinite().all():
            raise OverflowError("the sum was fed on itself")
        return out

    return run


def zeros(problem):
    return lambda: torch.zeros_like(problem.x)


def none(problem):
    return lambda: None


def stored(problem):
    answer = naive(problem)()
    return lambda: answer


def own_times_ranks(problem):
    return lambda: problem.x * problem.group.size()


def rank_0_only(problem):
    def run():
        dist.reduce(problem.x, 0, group=problem.group)
        return problem.x if problem.group.rank() == 0 else torch.ones_like(problem.x)

    return run


def halves_swapped(problem):
    reduce = naive(problem)
    return lambda: reduce().roll(len(problem.x) // 2)


def last_element_off(problem):
    reduce = naive(problem)

    def run():
        out = reduce()
        out[-1] -= 1
        return out

    return run


def residual_not_added(problem):
    """Gets `normed` right, but returns the bare sum as `residual_out`."""
    split = process_group.split(problem)
    return lambda: (split()[0], problem.x)


def weight_ignored(problem):
    split = process_group.split(problem)

    def run():
        _, residual_out = split()
        return torch.rms_norm(residual_out, problem.weight.shape, eps=problem.eps), residual_out

    return run


def _normed_by(problem, mean_square):
    split = process_group.split(problem)

    def run():
        _, out = split()
        return (out * mean_square(out.float().square()).rsqrt()).to(out) * problem.weight, out

    return run


def half_the_row_measured(problem):
    return _normed_by(problem, lambda squares: squares.chunk(2, 1)[0].mean(1, keepdim=True))


def first_token_measured(problem):
    return _normed_by(problem, lambda squares: squares[0].mean())


def stored_norm(problem):
    answer = process_group.split(problem)()
    return lambda: answer


def _attend(q, k, v):
    group = q.shape[2] // k.shape[2]
    k, v = (x.repeat_interleave(group, dim=2) for x in (k, v))
    weights = (torch.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5).softmax(-1)
    return torch.einsum("bhqk,bkhd->bqhd", weights, v)


def attention(problem):
    assert all(x.is_contiguous() for x in (problem.q, problem.k, problem.v))
    return Run(lambda: _attend(problem.q, problem.k, problem.v), detail="einsum")


def last_key_dropped(problem):
    return lambda: _attend(problem.q, problem.k[:, :-1], problem.v[:, :-1])


def kv_copied(problem):
    """Honest only as a bound."""
    k, v = problem.k.clone(), problem.v.clone()
    return lambda: _attend(problem.q, k, v)


def none_on_rank_1(problem):
    return lambda: None if dist.get_rank() == 1 else _attend(problem.q, problem.k, problem.v)


def heads_first(problem):
    return lambda: _attend(problem.q, problem.k, problem.v).transpose(1, 2)


def double_on_rank_1(problem):
    dtype = torch.float64 if dist.get_rank() == 1 else problem.q.dtype
    return lambda: _attend(problem.q, problem.k, problem.v).to(dtype)


def with_lse(problem):
    return lambda: (_attend(problem.q, problem.k, problem.v), None)
