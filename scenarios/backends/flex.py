"""PyTorch's flex_attention, compiled for each shape."""

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor

from sweeper import Run

from ..attention.problems import DenseProblem
from ..attention.variant import Variant
from .limits import require

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask

BLOCK = 128
_PLAIN = Variant()


def dense(p: DenseProblem, mode: str | None = None) -> Run:
    """`mode` is torch.compile's, such as max-autotune-no-cudagraphs."""
    from torch._dynamo import config

    for name, x in ("head_dim", p.q), ("v_head_dim", p.v):
        require(x.shape[-1] >= 16, f"takes {name} 16 or more, not {x.shape[-1]}")
    # Each shape is a recompilation, and by default the ninth would be refused. Every backend entry
    # has a dynamo config of its own, so this is set on every call.
    config.recompile_limit = config.accumulated_recompile_limit = 2**16
    q, k, v = (x.transpose(1, 2) for x in (p.q, p.k, p.v))  # [B,H,S,D]
    queries, keys = q.shape[2], k.shape[2]
    # The compiled code keeps what the mask and the score function refer to: so, not the problem.
    variant = Variant(window=p.window, chunk=p.chunk, softcap=p.softcap)
    plan = None
    if queries == 1:
        # Under a mask, flex would size its splits of the keys by all of them, hidden or not.
        k, v = (x[:, :, p.first_key(keys - 1) :] for x in (k, v))
    elif p.causal or p.is_local:
        plan = partial(causal_mask, queries, keys, q.device, variant)
    options: dict[str, Any] = {
        "block_mask": plan() if plan else None,
        "score_mod": (lambda score, b, h, query, key: variant.capped(score)) if p.softcap else None,
        "scale": p.scale,
        "enable_gqa": q.shape[1] > k.shape[1],
    }
    if plan and queries * (q.shape[1] // k.shape[1]) > BLOCK:
        # Its kernel for short queries packs a group's rows, and then fails to compile if they
        # outgrow a block of the mask.
        options["kernel_options"] = {"BACKEND": "TRITON"}
    attend = _compiled(mode)

    def call() -> Tensor | tuple[Tensor, Tensor | None]:
        out, lse = attend(q, k, v, p.sinks, p.return_lse, **options)
        return (out.transpose(1, 2), lse) if p.return_lse else out.transpose(1, 2)

    return Run(call, plan=plan)


def causal_mask(
    queries: int, keys: int, device: torch.device, variant: Variant = _PLAIN
) -> "BlockMask":
    """Aligned bottom-right. `create_block_mask` would first evaluate all queries x keys pairs."""
    from torch.nn.attention.flex_attention import BlockMask

    prefix, key_blocks = keys - queries, -(-keys // BLOCK)

    def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        causal = query + prefix >= key
        return causal & (key >= variant.first_key(query + prefix)) if variant.is_local else causal

    # The positions of each query block's first and last rows.
    top = torch.arange(prefix, keys, BLOCK, dtype=torch.int32, device=device)[None, None]
    bottom = (top + BLOCK).clamp(max=keys) - 1
    # Some row sees the key blocks from `start` to `stop`, and all see those from `low` to `high`.
    start, stop = variant.first_key(top) // BLOCK, bottom // BLOCK + 1
    high = (top + 1) // BLOCK
    low = torch.minimum(-(-variant.first_key(bottom) // BLOCK), high)
    blocks = torch.arange(key_blocks, dtype=torch.int32, device=device)
    edges = start[..., None] + blocks
    edges = torch.where(edges < low[..., None], edges, edges + (high - low)[..., None])
    return BlockMask.from_kv_blocks(
        (stop - start) - (high - low),
        edges % key_blocks,
        high - low,
        (low[..., None] + blocks) % key_blocks,
        BLOCK_SIZE=BLOCK,
        mask_mod=sees,
        seq_lengths=(queries, keys),
    )


def _attend(
    q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None, with_lse: bool, **options: Any
) -> tuple[Tensor, Tensor | None]:
    from torch.nn.attention.flex_attention import AuxRequest, flex_attention

    if sinks is None and not with_lse:
        return cast(Tensor, flex_attention(q, k, v, **options)), None
    out, aux = flex_attention(q, k, v, return_aux=AuxRequest(lse=True), **options)
    if sinks is None:
        return out, aux.lse
    share_of_keys = torch.sigmoid(cast(Tensor, aux.lse) - sinks[:, None])
    return (share_of_keys[..., None] * out).to(q.dtype), None


@cache
def _compiled(mode: str | None) -> Callable[..., tuple[Tensor, Tensor | None]]:
    return torch.compile(_attend, dynamic=False, fullgraph=True, mode=mode)
