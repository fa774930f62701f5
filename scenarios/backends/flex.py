"""PyTorch's flex_attention, compiled for each shape."""

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from sweeper import Run

from ..attention.limits import require
from ..attention.problems import DenseProblem

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask

BLOCK = 128


def dense(p: DenseProblem, mode: str | None = None) -> Run:
    """`mode` is torch.compile's, such as max-autotune-no-cudagraphs."""
    from torch._dynamo import config

    require(p.q.shape[-1] >= 16, f"takes head_dim 16 or more, not {p.q.shape[-1]}")
    # Each shape is a recompilation, and by default the ninth would be refused. Every backend entry
    # has a dynamo config of its own, so this is set on every call.
    config.recompile_limit = config.accumulated_recompile_limit = 2**16
    q, k, v = (x.transpose(1, 2) for x in (p.q, p.k, p.v))  # [B,H,S,D]
    queries, keys = q.shape[2], k.shape[2]
    plan = partial(causal_mask, queries, keys, q.device) if p.causal and queries > 1 else None
    mask = plan() if plan else None
    attend, grouped = _compiled(mode), q.shape[1] > k.shape[1]

    def call() -> Tensor:
        return attend(q, k, v, block_mask=mask, enable_gqa=grouped).transpose(1, 2)

    return Run(call, plan=plan)


def causal_mask(queries: int, keys: int, device: torch.device) -> "BlockMask":
    """Aligned bottom-right. `create_block_mask` would first evaluate all queries x keys pairs."""
    from torch.nn.attention.flex_attention import BlockMask

    prefix, key_blocks = keys - queries, -(-keys // BLOCK)
    first_rows = torch.arange(0, queries, BLOCK, dtype=torch.int32, device=device)[None, None]
    whole = (prefix + first_rows + 1) // BLOCK  # key blocks that every row of a query block sees
    touched = (prefix + (first_rows + BLOCK).clamp(max=queries) - 1) // BLOCK + 1
    blocks = torch.arange(key_blocks, dtype=torch.int32, device=device)
    return BlockMask.from_kv_blocks(
        touched - whole,
        (whole[..., None] + blocks) % key_blocks,
        whole,
        blocks.repeat(*whole.shape, 1),
        BLOCK_SIZE=BLOCK,
        mask_mod=lambda batch, head, query, key: query + prefix >= key,
        seq_lengths=(queries, keys),
    )


@cache
def _compiled(mode: str | None) -> Callable[..., Tensor]:
    from torch.nn.attention.flex_attention import flex_attention

    compiled: Callable[..., Tensor] = torch.compile(
        flex_attention, dynamic=False, fullgraph=True, mode=mode
    )
    return compiled
