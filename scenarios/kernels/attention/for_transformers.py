"""The kernels as an attention implementation of Hugging Face transformers.

A model gives them the boolean mask that it gives SDPA. Padding, packed sequences, windows, chunks
and static caches all leave each query one run of keys, so the mask is read as a batch of requests.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .checks import require
from .ops import new_schedule, paged_attention, update_schedule
from .plans import plan_prefill


def register_with_transformers(name: str = "sweeper") -> None:
    """After this, a model can be loaded with `attn_implementation=name`."""
    from transformers import AttentionInterface, AttentionMaskInterface

    AttentionInterface.register(name, torch.compiler.disable(_attend))
    AttentionMaskInterface.register(name, AttentionMaskInterface()["sdpa"])


def _attend(
    module: torch.nn.Module,
    query: Tensor,  # [B,Hq,Sq,D]
    key: Tensor,  # [B,Hkv,Skv,D]
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    *,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **_: object,
) -> tuple[Tensor, None]:
    """Returns [B,Sq,Hq,Dv], and no attention weights."""
    require(
        not (torch.is_grad_enabled() and any(x.requires_grad for x in (query, key, value))),
        "the kernels have no backward pass: call the model under torch.no_grad()",
    )
    require(not dropout, "the kernels have no dropout: call model.eval()")
    require(position_bias is None, "the kernels take no position bias")
    q, sinks = query.transpose(1, 2), None if s_aux is None else s_aux.float()
    batch, tokens = q.shape[:2]
    if attention_mask is None:
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        causal = is_causal and tokens > 1
        # SDPA aligns this mask top-left: later keys are the empty slots of a static cache.
        k, v = (x.transpose(1, 2)[:, : tokens if causal else None] for x in (key, value))
        return plan_prefill(q, k, v, causal, softcap=softcap, sinks=sinks, scale=scaling)(), None

    require(
        attention_mask.dtype == torch.bool and attention_mask.shape[1] == 1,
        f"the mask must be boolean and the same for all heads, not {attention_mask.dtype}"
        f" {list(attention_mask.shape)}",
    )
    requests = _read_mask(attention_mask[:, 0].expand(batch, tokens, -1))
    heads, keys = key.shape[1:3]
    first_page = requests.batch_index * heads * keys + requests.first_key
    table = (first_page[:, None] + torch.arange(keys, device=q.device)).int()
    inputs = q.flatten(0, 1), _as_pages(key), _as_pages(value), table
    step = new_schedule(*inputs, window=requests.window)
    update_schedule(step, requests.q_indptr.int(), requests.kv_lens.int())
    out = paged_attention(*inputs, step, softcap=softcap, sinks=sinks, scale=scaling)
    assert isinstance(out, Tensor)
    out = out.masked_fill(requests.is_padding.view(-1, 1, 1), 0)
    return out.unflatten(0, (batch, tokens)), None


class _Requests(NamedTuple):
    q_indptr: Tensor
    kv_lens: Tensor
    batch_index: Tensor  # where each request's keys begin
    first_key: Tensor
    window: int | None
    is_padding: Tensor  # [B,Sq]: the queries that see no key


def _read_mask(mask: Tensor) -> _Requests:
    """Cut the rows of a mask [B,Sq,Skv] into causal requests that see exactly the same keys."""
    runs = mask[..., 0] + (mask[..., 1:] & ~mask[..., :-1]).count_nonzero(-1)
    require(bool((runs <= 1).all()), "the mask must leave each query one unbroken run of keys")
    first, seen = mask.view(torch.uint8).argmax(-1), mask.count_nonzero(-1)
    stop, window = first + seen, int(seen.max())
    # A row goes on with the request of the row before if it sees one later key, and loses none
    # but to the window. As wide as the widest row, that window hides nothing from any row.
    keeps_keys = first[:, 1:] == first[:, :-1].maximum(stop[:, 1:] - window)
    goes_on = torch.zeros_like(mask[..., 0])
    goes_on[:, 1:] = torch.where(
        seen[:, :-1] > 0, (stop.diff() == 1) & keeps_keys, seen[:, 1:] == 0
    )
    slides = bool((goes_on[:, 1:] & (first.diff() > 0)).any())
    begins = (~goes_on).flatten().nonzero()[:, 0]
    q_indptr = torch.cat([begins, begins.new_tensor([goes_on.numel()])])
    first_key = first.flatten()[begins]
    kv_lens = stop.flatten()[q_indptr[1:] - 1] - first_key
    batch_index = begins // mask.shape[1]
    return _Requests(
        q_indptr, kv_lens, batch_index, first_key, window if slides else None, seen == 0
    )


def _as_pages(x: Tensor) -> Tensor:
    """[B,H,S,D] as a cache with pages of one token, in which token s of b is page b*H*S + s."""
    batch, heads, keys, dim = x.shape
    pages = (batch - 1) * heads * keys + keys
    return x.contiguous().as_strided((pages, 1, heads, dim), (dim, dim, keys * dim, 1))
