"""Ring attention: each rank keeps its queries, and attends while K and V go round the ranks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from sweeper import Run, Shape, Site, Unsupported, Work
from sweeper.scenarios.attention.merging import Merger
from sweeper.scenarios.attention.problems import DenseProblem
from sweeper.scenarios.attention.shards import Shard, Sharding
from sweeper.scenarios.attention.variant import Variant
from sweeper.scenarios.attention.work import pairs
from sweeper.scenarios.communication.partition import require_one_each, split
from sweeper.scenarios.communication.problems import groups


def tokens(shape: Shape) -> list[list[range]]:
    """Under a causal mask a rank holds an early chunk and a late one, which evens the work out."""
    ranks = shape.world_size
    if not shape["causal"]:
        return [[span] for span in split(shape["seq_len"], ranks)]
    chunks = split(shape["seq_len"], 2 * ranks)
    return [[chunks[rank], chunks[-1 - rank]] for rank in range(ranks)]


def resolve(shape: Shape) -> dict[str, Any]:
    require_one_each(shape["seq_len"], "tokens (seq_len)", shape)
    return {}


def work(shape: Shape) -> Work:
    held, length = tokens(shape), shape["seq_len"]
    vector = shape["batch"] * shape.head_dim * shape.element_size  # bytes of one token and head
    lengths = [sum(map(len, spans)) for spans in held]
    causal = shape["causal"]
    seen = (
        sum(pairs(len(span), span.stop if causal else length, causal, Variant()) for span in spans)
        for spans in held
    )
    of_q, of_kv = max(lengths) * shape.q_heads * vector, 2 * length * shape.kv_heads * vector
    return Work(
        flops=4 * shape["batch"] * shape.q_heads * shape.head_dim * max(seen),
        bytes=2 * of_q + of_kv,
        # q, each step's output, their sum in fp32; K and V as held and received; the reference's
        memory=(shape.world_size + 4) * of_q + 3 * of_kv // shape.world_size + of_kv,
        columns={"token_lengths": lengths, "wire_bytes": (shape.world_size - 1) * of_kv},
    )


def drive(shard: Shard, site: Site, prepare: Callable[[DenseProblem], Run]) -> Run:
    rank, ranks, held = site.rank, site.shape.world_size, tokens(site.shape)
    sources = [(rank - step) % ranks for step in range(ranks)]
    blocks = _blocks(shard, [sum(map(len, held[source])) for source in sources])
    attentions: dict[int, tuple[slice, Run]] = {}
    for step, (source, (k, v)) in enumerate(zip(sources, blocks, strict=True)):
        # An earlier rank's late chunk is hidden, and a later rank is hidden from our early chunk.
        keys = slice(len(held[source][0]) if shard.causal and source < rank else None)
        rows = slice(len(held[rank][0]) if shard.causal and source > rank else 0, None)
        if (q := shard.q[:, rows]).numel():
            causal = shard.causal and source == rank
            part = DenseProblem(q, k[:, keys], v[:, keys], causal, return_lse=True)
            attentions[step] = rows, _with_lse(part, prepare)
    merger, group = Merger(shard.q), groups(site)[0]

    def send(step: int) -> list[dist.Work]:
        if step == ranks - 1:
            return []
        ends = (dist.irecv, blocks[step + 1], rank - 1), (dist.isend, blocks[step], rank + 1)
        transfers = [
            dist.P2POp(operation, x, group=group, group_peer=peer % ranks)
            for operation, block, peer in ends
            for x in block
        ]
        return list(dist.batch_isend_irecv(transfers))

    def go_round(sending: bool = True, attending: bool = True) -> Tensor:
        for step in range(ranks):
            requests = send(step) if sending else []
            if attending and step in attentions:
                rows, attention = attentions[step]
                (merger.add if step else merger.start)(rows, *attention())
            for request in requests:
                request.wait()
        return merger.result() if attending else blocks[-1][0]

    run = replace(attentions[0][1], call=go_round, plan=None, stages={})
    if ranks == 1:
        return run
    stages = {
        "attention": lambda: go_round(sending=False),
        "transport": lambda: go_round(attending=False),
    }
    return replace(run, stages=stages, background="transport")


def _blocks(shard: Shard, lengths: list[int]) -> list[tuple[Tensor, Tensor]]:
    """The K and V of each step: the rank's own, then two buffers in turn."""
    batch, _, *token = shard.k.shape
    width, blocks = batch * shard.k[0, 0].numel(), [shard.kv]
    buffers = shard.k.new_zeros(min(len(lengths) - 1, 2), 2, max(lengths) * width)
    for step, length in enumerate(lengths[1:]):
        k, v = (x[: length * width].view(batch, length, *token) for x in buffers[step % 2])
        blocks.append((k, v))
    return blocks


def _with_lse(part: DenseProblem, prepare: Callable[[DenseProblem], Run]) -> Run:
    """A result that cannot be merged must show now, while no other rank waits for this one."""
    run, (batch, queries, heads, _) = prepare(part), part.q.shape
    if (result := run()) is None:
        raise Unsupported("its call returned None")
    wanted = [(part.out_shape, part.q.dtype), ((batch, heads, queries), torch.float32)]
    results = result if isinstance(result, tuple | list) else [result]
    if [isinstance(x, Tensor) and (x.shape, x.dtype) for x in results] != wanted:
        raise TypeError("its call must return (out, lse): out like q, and lse in fp32 [B,Hq,Sq]")
    return run


SCENARIO = replace(
    Sharding(tokens).scenario(work, drive), resolve=resolve, opt_ins=lambda shape: ["lse"]
)
