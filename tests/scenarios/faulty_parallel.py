"""Backends for `ring`, `moe_all_to_all` and `links`. Each is sound unless given a fault."""

import math
import time
from dataclasses import replace

import torch
import torch.distributed as dist

from sweeper.scenarios.backends import process_group


def attention(problem, fault=None):
    def run():
        group = problem.q.shape[2] // problem.k.shape[2]
        k, v = (x.float().repeat_interleave(group, dim=2) for x in problem.kv)
        scores = torch.einsum("bqhd,bkhd->bhqk", problem.q.float(), k) * problem.scale
        if problem.causal:
            later = torch.ones_like(scores, dtype=torch.bool).triu(1 + (fault == "mask_off_by_one"))
            scores = scores.masked_fill(later, -torch.inf)
        elif fault == "key_lost_on_rank_1" and dist.get_rank() == 1:
            scores[..., scores.shape[-1] // 2] = -1e4
        out = torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), v).to(problem.q.dtype)
        lse = {
            "lse_in_base_2": scores.logsumexp(-1) / math.log(2),
            "lse_is_the_maximum": scores.amax(-1),
            "lse_with_no_maximum": scores.exp().sum(-1).log(),
        }.get(fault, scores.logsumexp(-1))
        return out if fault == "no_lse" else (out, lse)

    return run


def moe(problem, fault=None):
    given = replace(problem, x=problem.x.clone(), topk_idx=problem.topk_idx.clone())
    send = process_group.moe_all_to_all(given)

    def dispatch():
        given.x.copy_(problem.x)
        if fault != "routing_kept":
            given.topk_idx.copy_(problem.topk_idx)
        arrived = send()
        idx, weights, combine = arrived.topk_idx, arrived.topk_weights, arrived.combine
        if fault == "weights_swapped":
            weights = weights.flip(1)
        if fault == "global_expert_numbers":
            idx = torch.where(idx >= 0, idx + problem.local_experts.start, -1)
        if fault == "over_capacity_dropped":  # far more than an even routing brings
            weights[int(0.97 * problem.group.size() * len(problem.x)) :] = 0
        if fault == "last_row_lost" and problem.group.rank() == 1:
            weights[-1:] = 0
        if fault == "nothing_returned":  # right, if the experts changed nothing
            return replace(arrived, combine=lambda y: problem.x.clone())
        if fault == "tokens_out_of_order":
            return replace(arrived, combine=lambda y: combine(y).roll(1, 0))
        return replace(arrived, topk_idx=idx, topk_weights=weights)

    return dispatch


def exchange(problem, fault=None, delay=0.0, slow=()):
    """`delay` is added to each link that has all of `slow` among its ends."""
    sound, ends = process_group.exchange(problem), {problem.group.rank(), problem.peer}
    kept = {}

    def run():
        if delay and ends >= set(slow):
            time.sleep(delay)
        out = sound()
        if fault == "own_message":
            return problem.x
        if fault == "one_element_on_one_link" and (problem.group.rank(), problem.peer) == (2, 0):
            out[-1] += 1
        if fault == "first_message_kept":
            return kept.setdefault("first", out.clone())
        return out

    return run
