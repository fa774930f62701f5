"""Sequence-parallel attention: trade tokens for heads, attend, and trade them back."""

from collections.abc import Callable
from dataclasses import replace

import torch
import torch.distributed as dist
from torch import Tensor

from sweeper import Run, Shape, Site, Work
from sweeper.scenarios.attention.problems import DenseProblem
from sweeper.scenarios.attention.shards import Shard, Sharding
from sweeper.scenarios.attention.variant import Variant
from sweeper.scenarios.attention.work import pairs
from sweeper.scenarios.communication.exchange import to_heads, to_tokens
from sweeper.scenarios.communication.partition import local_kv_heads, partition, require_one_each
from sweeper.scenarios.communication.problems import groups


def resolve(shape: Shape) -> dict[str, int]:
    require_one_each(shape.q_heads, "query heads", shape)
    require_one_each(shape["seq_len"], "tokens (seq_len)", shape)
    return {}


def work(shape: Shape) -> Work:
    parts, tokens = partition(shape), shape["seq_len"]
    vector = shape["batch"] * shape.head_dim * shape.element_size  # bytes of one token and head
    # A rank receives its heads of all the tokens that it does not hold, and returns the same.
    q_wire = sum((tokens - len(part.tokens)) * len(part.q_heads) for part in parts) * vector
    kv_wire = sum((tokens - len(part.tokens)) * len(part.kv_heads) for part in parts) * vector
    busiest = max(len(part.q_heads) + len(part.kv_heads) for part in parts)
    seen = pairs(tokens, tokens, shape["causal"], Variant())
    return Work(
        flops=4 * shape["batch"] * len(parts[0].q_heads) * shape.head_dim * seen,
        bytes=2 * busiest * tokens * vector,
        # q, k, v and the output, each as held, as packed and as received; the reference's K and V
        memory=(6 * busiest + 2 * shape.kv_heads) * tokens * vector,
        columns={
            "token_lengths": [len(part.tokens) for part in parts],
            "head_lengths": [len(part.q_heads) for part in parts],
            "forward_payload_bytes": tokens * (shape.q_heads + 2 * shape.kv_heads) * vector,
            "forward_wire_bytes": q_wire + 2 * kv_wire,
            "inverse_payload_bytes": tokens * shape.q_heads * vector,
            "inverse_wire_bytes": q_wire,
        },
    )


def drive(problem: Shard, site: Site, prepare: Callable[[DenseProblem], Run]) -> Run:
    parts, (group, cpu_group) = partition(site.shape), groups(site)
    tokens, heads = [part.tokens for part in parts], [part.q_heads for part in parts]
    kv_heads, kept = [part.kv_heads for part in parts], local_kv_heads(parts[site.rank], site.shape)
    send_q = to_heads(problem.q, tokens, heads, range(len(heads[site.rank])), group)
    send_k, send_v = (to_heads(problem.k, tokens, kv_heads, kept, group) for _ in "kv")

    def forward() -> tuple[Tensor, Tensor, Tensor]:
        return send_q(problem.q), send_k(problem.k), send_v(problem.v)

    local = DenseProblem(*forward(), problem.causal)  # real values, for a bound to take
    attention = prepare(local)
    inverse = to_tokens(local.q, tokens, heads, group)
    first: list[Tensor] = []  # the first output, which the last stage sends when timed by itself

    def step() -> object:
        forward()
        out = attention()
        if not first:  # the first call is never timed
            fault = _fault(out, local.q, problem.q)
            if _on_any_rank(out is None or fault is not None, cpu_group):
                return fault  # ranks have different heads, so some may fail alone
            first.append(out)
        return inverse(out)

    stages = {
        "forward_all_to_all": forward,
        "attention": attention.call,
        "inverse_all_to_all": lambda: inverse(first[0]),
    }
    return replace(attention, call=step, stages=stages)


def _fault(out: object, local_q: Tensor, q: Tensor) -> object:
    """If `out` cannot be exchanged, a result that fails the check for the same reason."""
    if not isinstance(out, Tensor):
        return None if out is None else [out]
    if out.shape != local_q.shape:
        return out
    if (out.dtype, out.device) != (q.dtype, q.device):
        return out.new_zeros(q.shape)
    return None


def _on_any_rank(holds: bool, cpu_group: dist.ProcessGroup) -> bool:
    count = torch.tensor(int(holds))
    dist.all_reduce(count, group=cpu_group)
    return bool(count)


_SHARDING = Sharding(lambda shape: [[part.tokens] for part in partition(shape)])
SCENARIO = replace(_SHARDING.scenario(work, drive), resolve=resolve)
