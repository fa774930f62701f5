"""Ulysses' ragged all-to-alls, between [B, own tokens, all heads, D] and [B, S, own heads, D].

Each moves rows, the vectors of one token and head: one gather puts them in the order of their
destinations, and one puts those that arrive in place. A gather that would move nothing is left out.
"""

from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist
from torch import Tensor

Exchange = Callable[[Tensor], Tensor]  # always returns the same contiguous tensor


def to_heads(
    x: Tensor,
    tokens: Sequence[range],
    heads: Sequence[range],
    keep: Sequence[int],
    group: dist.ProcessGroup,
) -> Exchange:
    """For tensors like `x`: send `heads[r]` to rank r, and return the arrivals numbered `keep`."""
    rows = _numbered(*x.shape[:3], device=x.device)
    sent = [rows[:, :, span.start : span.stop] for span in heads]
    shapes = [(len(x), len(span), len(heads[group.rank()])) for span in tokens]
    arrived = _arrivals(shapes, x.device)
    return _exchange(x, sent, arrived, torch.cat(arrived, dim=1)[:, :, list(keep)], group)


def to_tokens(
    x: Tensor, tokens: Sequence[range], heads: Sequence[range], group: dist.ProcessGroup
) -> Exchange:
    """For tensors like `x`: send `tokens[r]` to rank r, and return all heads of the own tokens."""
    rows = _numbered(*x.shape[:3], device=x.device)
    sent = [rows[:, part.start : part.stop] for part in tokens]
    arrived = _arrivals(
        [(len(x), len(tokens[group.rank()]), len(part)) for part in heads], x.device
    )
    return _exchange(x, sent, arrived, torch.cat(arrived, dim=2), group)


def _exchange(
    like: Tensor,
    sent: list[Tensor],
    arrived: list[Tensor],
    result: Tensor,
    group: dist.ProcessGroup,
) -> Exchange:
    """All three hold row numbers: of the input for each rank, from each rank, of the arrivals."""
    dim = like.shape[-1]
    send_counts, receive_counts = ([rows.numel() for rows in side] for side in (sent, arrived))
    received = like.new_empty(sum(receive_counts), dim)
    pack = _gather(torch.cat([rows.flatten() for rows in sent]), like)
    unpack = _gather(result.flatten(), received)

    def exchange(x: Tensor) -> Tensor:
        packed = pack(x.contiguous().view(-1, dim))
        dist.all_to_all_single(received, packed, receive_counts, send_counts, group=group)
        return unpack(received).view(*result.shape, dim)

    return exchange


def _gather(rows: Tensor, source: Tensor) -> Callable[[Tensor], Tensor]:
    if torch.equal(rows, _numbered(source.shape[:-1].numel(), device=rows.device)):
        return lambda x: x
    out = source.new_empty(len(rows), source.shape[-1])
    return lambda x: torch.index_select(x, 0, rows, out=out)


def _arrivals(shapes: Sequence[tuple[int, int, int]], device: torch.device) -> list[Tensor]:
    """The numbers of the received rows, for parts of these shapes laid end to end."""
    counts = [torch.Size(shape).numel() for shape in shapes]
    parts = _numbered(sum(counts), device=device).split_with_sizes(counts)
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]


def _numbered(*shape: int, device: torch.device) -> Tensor:
    return torch.arange(torch.Size(shape).numel(), device=device).view(shape)
