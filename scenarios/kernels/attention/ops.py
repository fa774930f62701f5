"""Paged attention for a server: any batch, and new lengths at every step.

Nothing here reads a tensor on the host, and every grid is fixed by the tensors' shapes. So a step
can be captured in one CUDA graph, or traced by `torch.compile`, which sees custom ops.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import checks, dispatch, schedule
from .checks import require
from .config import Config
from .layer import Layer
from .schedule import Layout, Schedule


def new_schedule(
    q: Tensor,  # [max_tokens,Hq,D]
    k_cache: Tensor,  # [pages,page_size,Hkv,D]
    v_cache: Tensor,  # [pages,page_size,Hkv,Dv]
    page_table: Tensor,  # int32 [max_requests,max_pages]
    *,
    decodes: bool = False,
    window: int | None = None,
    chunk: int | None = None,
    **options: int,
) -> Schedule:
    """An empty schedule for every layer like this one. The tensors' values are not read.

    With `decodes`, no request has more than one token a step, and quicker kernels serve them.
    `options` are fields of `Config`.
    """
    checks.paged(q, k_cache, v_cache)
    cache = checks.paged_cache(q, k_cache, v_cache, page_table, 1.0, 1.0)
    layer = Layer(q, cache, 1.0, checks.variant(q, window, chunk, None, None))
    return dispatch.new_schedule(layer, True, decodes, options)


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
    inputs = q, return_lse, k_cache, v_cache, page_table, step.buffer, _fields(step)
    variant = k_scale, v_scale, softcap, sinks, scale
    out: Tensor
    if new_k is None:
        out, lse = torch.ops.sweeper.paged_attention(*inputs, *variant)
    else:
        out, lse = torch.ops.sweeper.append_and_attend(*inputs, *variant, new_k, new_v)
    return (out, lse) if return_lse else out


def new_mla_schedule(
    q: Tensor,  # [max_requests,Sq,Hq,D]
    kv_cache: Tensor,  # [pages,page_size,D]: a token's latent, then its rotary key
    page_table: Tensor,
    *,
    latent_dim: int = 512,
    **options: int,
) -> Schedule:
    """The same as `new_schedule`, for `mla_attention`.

    In `update_schedule` a request then owns one entry of q, with its Sq tokens, or none.
    """
    layer = checks.mla(q, kv_cache, page_table, None, 1.0, latent_dim, 1.0)
    return dispatch.new_schedule(layer, True, True, options)


def mla_attention(
    q: Tensor,  # [B,Sq,Hq,D]: with K's up-projection folded in, then the rotary part
    kv_cache: Tensor,
    page_table: Tensor,
    step: Schedule,
    new_kv: Tensor | None = None,  # [B,Sq,D]
    *,
    scale: float,  # the model's own: `D ** -0.5` is right for none
    latent_dim: int = 512,
    kv_scale: float = 1.0,
    return_lse: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """MLA decode, as `paged_attention`. Returns [B,Sq,Hq,latent_dim], and an lse of [B,Sq,Hq]."""
    inputs = q, return_lse, latent_dim, kv_cache, page_table, step.buffer, _fields(step)
    out: Tensor
    if new_kv is None:
        out, lse = torch.ops.sweeper.mla_attention(*inputs, scale, kv_scale)
    else:
        out, lse = torch.ops.sweeper.mla_append_and_attend(*inputs, scale, kv_scale, new_kv)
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


def _attend(
    q: Tensor,
    with_lse: bool,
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
    *new: Tensor,
) -> tuple[Tensor, Tensor]:
    step = _schedule(buffer, fields)
    checks.paged(q, k_cache, v_cache)
    cache = checks.paged_cache(q, k_cache, v_cache, page_table, k_scale, v_scale)
    if new:
        checks.new_tokens(q, cache, *new)
    window, chunk = step.layout.window or None, step.layout.chunk or None
    variant = checks.variant(q, window, chunk, softcap, sinks)
    layer = Layer(q, cache, checks.scale(q, scale), variant, (new[0], new[1]) if new else None)
    return _run(layer, step, *_results(q, with_lse, k_cache, v_cache))


def _results(q: Tensor, with_lse: bool, k: Tensor, v: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return _empty_results(q, with_lse, v.shape[3])


def _empty_results(q: Tensor, with_lse: bool, v_dim: int, *_: object) -> tuple[Tensor, Tensor]:
    """An lse that is not wanted has no elements: the kernel that stores none is quicker."""
    rows = q.shape[:-1]
    return q.new_empty((*rows, v_dim)), q.new_empty(rows if with_lse else (0,), dtype=torch.float32)


def _attend_mla(
    q: Tensor,
    with_lse: bool,
    latent_dim: int,
    kv_cache: Tensor,
    page_table: Tensor,
    buffer: Tensor,
    fields: Sequence[int],
    scale: float,
    kv_scale: float,
    new_kv: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    layer = checks.mla(q, kv_cache, page_table, new_kv, scale, latent_dim, kv_scale)
    return _run(layer, _schedule(buffer, fields), *_empty_results(q, with_lse, latent_dim))


def _run(layer: Layer, step: Schedule, out: Tensor, lse: Tensor) -> tuple[Tensor, Tensor]:
    """The host does not know the lengths, so the tensors must hold all that the schedule may."""
    q, cache, layout = layer.q, layer.cache, step.layout
    is_mla = layer.qv is not None
    maker = "new_mla_schedule" if is_mla else "new_schedule"
    require(is_mla == bool(layout.mla_tokens), f"this call takes a schedule from {maker}")
    for what, given, made_for in (
        ("entries of q" if is_mla else "tokens", len(q), layout.max_tokens),
        ("tokens a request", layer.q_len, layout.mla_tokens or 1),
        ("query heads", q.shape[1] // layer.q_len, layout.kv_heads * layout.group // layer.q_len),
        ("KV heads", cache.heads, layout.kv_heads),
        ("rows of page_table", cache.requests, layout.max_requests),
        ("as its device", q.device, step.buffer.device),
    ):
        require(given == made_for, f"the call has {given} {what}, and the schedule {made_for}")
    dispatch.plan(
        layer, step, out, lse if lse.numel() else None, step.most_parts(cache.most_keys)
    )()
    return out, lse


def _register(
    name: str, inputs: str, mutated: list[str], run: Callable[..., Any], fake: Callable[..., Any]
) -> None:
    schema = f"(Tensor q, bool with_lse, {inputs}) -> (Tensor, Tensor)"
    op = torch.library.custom_op(f"sweeper::{name}", run, mutates_args=mutated, schema=schema)
    op.register_fake(fake)


# A call counts in `buffer`, but leaves it as it was.
_STEP = "Tensor page_table, Tensor buffer, SymInt[] fields"
_PAGED = f"{_STEP}, float k_scale, float v_scale, float? softcap, Tensor? sinks, float? scale"
_MLA = f"{_STEP}, float scale, float kv_scale"
_register("paged_attention", f"Tensor k_cache, Tensor v_cache, {_PAGED}", [], _attend, _results)
_register(
    "append_and_attend",
    f"Tensor(k!) k_cache, Tensor(v!) v_cache, {_PAGED}, Tensor new_k, Tensor new_v",
    ["k_cache", "v_cache"],
    _attend,
    _results,
)
_register(
    "mla_attention", f"SymInt latent_dim, Tensor kv_cache, {_MLA}", [], _attend_mla, _empty_results
)
_register(
    "mla_append_and_attend",
    f"SymInt latent_dim, Tensor(c!) kv_cache, {_MLA}, Tensor new_kv",
    ["kv_cache"],
    _attend_mla,
    _empty_results,
)
