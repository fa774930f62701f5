"""Deal whole tiles to the workers in rounds, back and forth.

All rounds are dealt first, which gives the total too. Then the last are taken back, mostly few.
"""

import triton
import triton.language as tl


@triton.constexpr_function
def _rounds_in_a_step(workers):
    """An even number, for which a step reads at most 4,096 costs."""
    return min(16, 4096 // workers)


@triton.jit
def in_round(round_, worker, WORKERS: tl.constexpr):
    """The tile that a worker gets in a round."""
    return round_ * WORKERS + tl.where(round_ % 2 == 0, worker, WORKERS - 1 - worker)


@triton.jit
def deal_all(tables, count, worker, WORKERS: tl.constexpr, COST: tl.constexpr):
    """Each worker's load if all `count` tiles are dealt."""
    STEP: tl.constexpr = _rounds_in_a_step(worker.shape[0])
    loads = tl.zeros(worker.shape, COST)
    steps = tl.cdiv(count, WORKERS * STEP)
    for step in range(steps):
        # Each program starts at another step, as they would all wait for the same lines of L2.
        first = (step + tl.program_id(0)) % steps * STEP
        costs = _costs(tables, count, first, tl.arange(0, STEP), worker, WORKERS)
        loads += tl.sum(costs.to(COST), 1)
    return loads


@triton.jit
def take_back(tables, count, loads, limit, worker, WORKERS: tl.constexpr):
    """How many rounds leave every worker within `limit`, and each one's load after them."""
    STEP: tl.constexpr = _rounds_in_a_step(worker.shape[0])
    back, taken = tl.arange(0, STEP), tl.full([], STEP, tl.int32)
    rounds = 2 * tl.cdiv(count, 2 * WORKERS)  # the last may be empty
    while taken == STEP:
        costs = _costs(tables, count, rounds, -1 - back, worker, WORKERS).to(loads.dtype)
        is_over = tl.cumsum(costs, 1) - costs < (loads - limit)[:, None]
        taken = tl.max(tl.sum(is_over.to(tl.int32), 1))
        loads -= tl.sum(tl.where(back[None, :] < taken, costs, 0), 1)
        rounds -= taken
    return tl.minimum(rounds, tl.cdiv(count, WORKERS)), loads


@triton.jit
def _costs(tables, count, even_round, offsets, worker, WORKERS: tl.constexpr):
    """What each worker gets in the rounds at `offsets` from an even one: [workers,rounds].

    A worker's tiles in all even rounds lie at constant distances from one address, and those in
    the odd rounds from another. Written so, this needs no address for each load.
    """
    offsets, worker = offsets[None, :], worker[:, None]
    tile = even_round * WORKERS + in_round(offsets & 1, worker, WORKERS)
    distance = (offsets & ~1) * WORKERS
    exists = (distance < tl.where(worker < WORKERS, count, 0) - tile) & (offsets >= -even_round)
    return tl.load(tables.costs + tile + distance, mask=exists, other=0)
