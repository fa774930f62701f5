"""Paged attention for a server: any batch, and new lengths at every step.

Nothing here reads a tensor on the host, and every grid is fixed by the tensors' shapes. So a step
can be captured in one CUDA graph, or traced by `torch.compile`, which sees three custom ops.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from . import append, checks, schedule, tiled
from .checks import require
from .config import Config
from .schedule import Layout, Schedule
from .tiled import Layer


def new_schedule(
    q: Tensor,  # [max_tokens,Hq,D]
    k_cache: Tensor,  # [pages,page_size,Hkv,D]
    v_cache: Tensor,  # [pages,page_size,Hkv,Dv]
    page_table: Tensor,  # int32 [max_requests,max_pages]
    *,
    window: int | None = None,
    chunk: int | None = None,
    **options: int,
) -> Schedule:
    """An empty schedule for every layer like this one. The tensors' values are not read.

    `options` are fields of `Config`.
    """
    checks.paged(q, k_cache, v_cache)
    cache = checks.paged_cache(q, k_cache, v_cache, page_table, 1.0, 1.0)
    layer = Layer(q, cache, 1.0, checks.variant(q, window, chunk, None, None))
    return tiled.new_schedule(layer, True, options)


def update_schedule(step: Schedule, q_indptr: Tensor, kv_lens: Tensor) -> None:
    """Request b owns q[q_indptr[b]:q_indptr[b+1]]: the last of its kv_lens[b] tokens."""
    torch.ops.sweeper.update_schedule(step.buffer, _fields(step), q_indptr, kv_lens)


def paged_attention(
    q: Tensor,  # [tokens,Hq,D]
    k_cache: Tensor,
    v_cache: Tensor,
    page_table: Tensor,
    step: Schedule,
    new_k: Tensor | None = None,  # [tokens,Hkv,D]
    new_v: Tensor | None = None,  # [tokens,Hkv,Dv]
    *,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    scale: float | None = None,
    k_scale: float = 1.0,
    v_scale: float = 1.0,
    return_lse: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Store the new tokens, if given, and attend causally.

    Returns [tokens,Hq,Dv], and with `return_lse` also the scores' log-sum-exp, fp32 [tokens,Hq].
    """
    require((new_k is None) == (new_v is None), "give both new_k and new_v, or neither")
    shared = k_cache, v_cache, page_table, step.buffer, _fields(step), k_scale, v_scale
    if new_k is not None:
        torch.ops.sweeper.append(new_k, new_v, *shared)
    out: Tensor
    out, lse = torch.ops.sweeper.paged_attention(q, *shared, softcap, sinks, scale)
    return (out, lse) if return_lse else out


def _fields(step: Schedule) -> list[int]:
    """An op takes no named tuples."""
    return [*step.layout, *step.config]


def _schedule(buffer: Tensor, fields: Sequence[int]) -> Schedule:
    cut = len(Layout._fields)
    return Schedule(buffer, Layout(*fields[:cut]), Config(*fields[cut:]))


@torch.library.custom_op("sweeper::update_schedule", mutates_args=["buffer"])
def _update_schedule(
    buffer: Tensor, fields: Sequence[int], q_indptr: Tensor, kv_lens: Tensor
) -> None:
    step = _schedule(buffer, fields)
    for name, x in ("q_indptr", q_indptr), ("kv_lens", kv_lens):
        require(
            (x.ndim, x.dtype, x.device) == (1, torch.int32, buffer.device) and x.is_contiguous(),
            f"{name} must be a contiguous vector of int32, on {buffer.device}",
        )
    batch, most = len(kv_lens), step.layout.max_requests
    require(len(q_indptr) == batch + 1, f"q_indptr must have {batch + 1} entries")
    require(batch <= most, f"kv_lens holds {batch} requests, and the schedule is for up to {most}")
    for launch in schedule.launches(step, q_indptr, kv_lens):
        launch()


@torch.library.custom_op("sweeper::append", mutates_args=["k_cache", "v_cache"])
def _append(
    new_k: Tensor,
    new_v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    page_table: Tensor,
    buffer: Tensor,
    fields: Sequence[int],
    k_scale: float,
    v_scale: float,
) -> None:
    step = _schedule(buffer, fields)
    require(new_k.ndim == 3, f"new_k must be [tokens, heads, head_dim], not {list(new_k.shape)}")
    checks.paged(new_k, k_cache, v_cache)
    cache = checks.paged_cache(new_k, k_cache, v_cache, page_table, k_scale, v_scale)
    checks.new_tokens(new_k, cache, new_k, new_v)
    _check_layout(step, new_k, k_cache, page_table)
    append.launch((new_k, new_v), cache, step)()


@torch.library.custom_op("sweeper::paged_attention", mutates_args=())
def _paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    page_table: Tensor,
    buffer: Tensor,
    fields: Sequence[int],
    k_scale: float,
    v_scale: float,
    softcap: float | None,
    sinks: Tensor | None,
    scale: float | None,
) -> tuple[Tensor, Tensor]:
    step = _schedule(buffer, fields)
    checks.paged(q, k_cache, v_cache)
    cache = checks.paged_cache(q, k_cache, v_cache, page_table, k_scale, v_scale)
    _check_layout(step, q, k_cache, page_table)
    q_heads = step.layout.kv_heads * step.layout.group
    require(q.shape[1] == q_heads, f"q has {q.shape[1]} heads, and the schedule is for {q_heads}")
    window, chunk = step.layout.window or None, step.layout.chunk or None
    variant = checks.variant(q, window, chunk, softcap, sinks)
    out, lse = _results(q, k_cache, v_cache)
    tiled.plan(Layer(q, cache, checks.scale(q, scale), variant), step, out, lse)()
    return out, lse


@_paged_attention.register_fake
def _results(q: Tensor, k_cache: Tensor, v_cache: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    rows = q.shape[:2]
    return q.new_empty((*rows, v_cache.shape[3])), q.new_empty(rows, dtype=torch.float32)


def _check_layout(step: Schedule, tokens: Tensor, k_cache: Tensor, page_table: Tensor) -> None:
    """The host does not know the lengths, so the tensors must hold all that the schedule may."""
    layout = step.layout
    for what, given, made_for in (
        ("tokens", len(tokens), layout.max_tokens),
        ("KV heads", k_cache.shape[2], layout.kv_heads),
        ("rows of page_table", len(page_table), layout.max_requests),
        ("as its device", tokens.device, step.buffer.device),
    ):
        require(given == made_for, f"the call has {given} {what}, and the schedule {made_for}")
