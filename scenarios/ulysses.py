"""Sequence-parallel attention: trade tokens for heads, attend, and trade them back."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.distributed as dist
from torch import Tensor

from sweeper import ConfigError, Expected, Param, Run, Scenario, Shape, Site, Work
from sweeper.scenarios.attention.closed_form import EqualScores
from sweeper.scenarios.attention.input_sets import Layout, write_dense_kv
from sweeper.scenarios.attention.problems import DenseProblem
from sweeper.scenarios.attention.reference import dense_reference
from sweeper.scenarios.attention.rows import Rows, coordinates
from sweeper.scenarios.attention.steering import end_gain, steer_dense
from sweeper.scenarios.communication.exchange import to_heads, to_tokens
from sweeper.scenarios.communication.partition import local_kv_heads, partition
from sweeper.scenarios.communication.problems import groups


@dataclass(frozen=True)
class Slice(DenseProblem):
    """One rank's tokens, with all heads. Backends never see it: they get some heads, whole."""

    kv_draw: Tensor  # the draw that k and v are from: a bound keeps them while q is drawn anew


def resolve(shape: Shape) -> dict[str, int]:
    for count, what in (shape.q_heads, "query heads"), (shape["seq_len"], "tokens (seq_len)"):
        if count < shape.world_size:
            raise ConfigError(
                f"cannot share {count} {what} among {shape.world_size} ranks: "
                f"use nproc={count} or fewer."
            )
    return {}


def work(shape: Shape) -> Work:
    parts, tokens = partition(shape), shape["seq_len"]
    vector = shape["batch"] * shape.head_dim * shape.element_size  # bytes of one token and head
    # A rank receives its heads of all the tokens that it does not hold, and returns the same.
    q_wire = sum((tokens - len(part.tokens)) * len(part.q_heads) for part in parts) * vector
    kv_wire = sum((tokens - len(part.tokens)) * len(part.kv_heads) for part in parts) * vector
    busiest = max(len(part.q_heads) + len(part.kv_heads) for part in parts)
    return Work(
        flops=4 * shape["batch"] * len(parts[0].q_heads) * shape.head_dim * tokens**2,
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


def drive(problem: Slice, site: Site, prepare: Callable[[DenseProblem], Run]) -> Run:
    parts, (group, cpu_group) = partition(site.shape), groups(site)
    tokens, heads = [part.tokens for part in parts], [part.q_heads for part in parts]
    kv_heads, kept = [part.kv_heads for part in parts], local_kv_heads(parts[site.rank], site.shape)
    send_q = to_heads(problem.q, tokens, heads, range(len(heads[site.rank])), group)
    send_k, send_v = (to_heads(problem.k, tokens, kv_heads, kept, group) for _ in "kv")

    def forward() -> tuple[Tensor, Tensor, Tensor]:
        return send_q(problem.q), send_k(problem.k), send_v(problem.v)

    local = DenseProblem(*forward(), causal=False)  # real values, for a bound to take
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


def allocate(site: Site) -> Slice:
    shape = site.shape
    q, k, v = (_empty(site, h, site.rank) for h in (shape.q_heads, shape.kv_heads, shape.kv_heads))
    return Slice(q, k, v, causal=False, kv_draw=torch.zeros(1, dtype=torch.int64))


def fill(problem: Slice, site: Site) -> None:
    problem.kv_draw.fill_(site.draw)
    problem.k.copy_(_drawn("k", site, site.rank))
    problem.v.copy_(_drawn("v", site, site.rank))
    fill_q(problem, site)


def fill_q(problem: Slice, site: Site) -> None:
    problem.q.normal_(generator=site.generator("q"))
    keys = _whole("k", problem, site)
    steer_dense(DenseProblem(problem.q, keys, keys, causal=False), site.draw)


def reference(problem: Slice, site: Site) -> Expected:
    k, v = (_whole(name, problem, site) for name in "kv")
    expected = dense_reference(DenseProblem(problem.q, k, v, causal=False), site)
    return replace(expected, coordinates=coordinates(_rows(problem, site), problem.q))


def _rows(problem: Slice, site: Site) -> Rows:
    tokens = partition(site.shape)[site.rank].tokens
    token = torch.arange(tokens.start, tokens.stop, device=site.device)
    request = torch.arange(len(problem.q), device=site.device)[:, None]
    return Rows.of(problem, request, token, torch.full_like(token, site.shape["seq_len"] - 1))


def _write_kv(problem: Slice, values: EqualScores) -> None:
    first = partition(values.site.shape)[values.site.rank].tokens.start
    write_dense_kv(problem.k, problem.v, values, first)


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


def _whole(name: str, problem: Slice, site: Site) -> Tensor:
    """All ranks' k or v, drawn again here, so that the check does not depend on an exchange."""
    site = replace(site, draw=int(problem.kv_draw))
    return torch.cat([_drawn(name, site, rank) for rank in range(site.shape.world_size)], dim=1)


def _drawn(name: str, site: Site, rank: int) -> Tensor:
    shape = site.shape
    x = _empty(site, shape.kv_heads, rank).normal_(generator=site.generator(name, rank))
    for owner, token in (0, 0), (shape.world_size - 1, -1):
        if name == "v" and rank == owner:
            x[:, token] *= end_gain(shape["seq_len"], shape.head_dim)
    return x


def _empty(site: Site, heads: int, rank: int) -> Tensor:
    size = (
        site.shape["batch"],
        len(partition(site.shape)[rank].tokens),
        heads,
        site.shape.head_dim,
    )
    return torch.empty(size, dtype=site.dtype, device=site.device)


_LAYOUT = Layout(lambda problem, site: [site.shape["seq_len"]] * len(problem.q), _rows, _write_kv)

SCENARIO = Scenario(
    interface="dense_attention",
    params={
        "seq_len": Param("count", "tokens of each request, over all ranks", required=True),
        "batch": Param("count", "requests", default=1),
    },
    geometry=("q_heads", "kv_heads", "head_dim"),
    resolve=resolve,
    work=work,
    allocate=allocate,
    fill=fill,
    fill_bound=fill_q,
    input_sets=_LAYOUT.input_sets,
    reference=reference,
    drive=drive,
)
