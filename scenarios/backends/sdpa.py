"""PyTorch's scaled_dot_product_attention on dense tensors."""

import re
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.backends.cuda import SDPAParams, can_use_flash_attention
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from sweeper import Run, Unsupported

from ..attention.problems import DenseProblem
from ..attention.variant import Variant
from . import eager
from .limits import require

KERNELS = {
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "math": SDPBackend.MATH,
}
# Added to a hidden key's score. Kernels differ on blocks that are all -inf; this is finite in fp16.
HIDDEN = -30_000.0

Choice = Callable[[], AbstractContextManager[Any]]  # narrows or orders torch's kernels


def dense(problem: DenseProblem, fold: bool | None = None) -> Run:
    """Torch's own choice of kernel."""
    return plan(problem, fold=fold)


def pinned(problem: DenseProblem, kernel: str) -> Run:
    """One of KERNELS, on the problem as it stands."""
    if kernel not in KERNELS:
        raise ValueError(f"kernel={kernel} is not one of {', '.join(KERNELS)}")
    require(not needs_eager(problem), "SDPA has no argument for a soft cap or sinks")
    if problem.return_lse and kernel != "math":  # SDPA itself would pad the heads
        require(problem.q.shape[-1] % 8 == 0, "its log-sum-exp needs a head_dim in multiples of 8")
    return plan(problem, choice=partial(sdpa_kernel, KERNELS[kernel]), fold=False)


def expanded(problem: DenseProblem) -> Run:
    """K and V repeated to all query heads beforehand."""
    group = problem.q.shape[2] // problem.k.shape[2]
    k, v = (x.repeat_interleave(group, dim=2) for x in (problem.k, problem.v))
    return plan(replace(problem, k=k, v=v), fold=False)


def cudnn_first() -> AbstractContextManager[Any]:
    return sdpa_kernel(list(KERNELS.values()), set_priority=True)


def needs_eager(variant: Variant) -> bool:
    return variant.softcap is not None or variant.sinks is not None


def causal_flash(
    variant: Variant, *inputs: Tensor | None, most_queries: int, most_keys: int
) -> Tensor:
    """The kernel behind `varlen_attn` and `causal_lower_right`, whose mask is aligned bottom-right.

    `inputs` are q, k and v with tokens before heads, and the two indptrs of a packed batch or None.
    """
    out: Tensor = torch.ops.aten._flash_attention_forward(
        *(*inputs, most_queries, most_keys),
        dropout_p=0.0,
        is_causal=True,
        return_debug_mask=False,
        scale=variant.scale,
        window_size_left=variant.window and variant.window - 1,
        window_size_right=variant.window and 0,
    )[0]
    return out


def plan(
    problem: DenseProblem,
    *,
    mask: Tensor | None = None,  # added to the scores of one query token: [B,1,1,Skv]
    choice: Choice = nullcontext,
    fold: bool | None = None,
) -> Run:
    """One SDPA call.

    With one query token, `fold` passes the heads that share a KV head as so many query rows. That
    is the default wherever torch has no kernel made for grouped decoding, as folding then reads
    each KV head once instead of once for each query head.
    """
    if needs_eager(problem):
        return eager.plan(problem, mask)
    if problem.return_lse:
        return _with_lse(problem, choice)
    q, k, v = (x.transpose(1, 2) for x in (problem.q, problem.k, problem.v))  # [B,H,S,D]
    queries, end = q.shape[2], k.shape[2]
    keys = problem.keys_seen(queries, end)
    k, v = k[:, :, -keys:], v[:, :, -keys:]
    options: dict[str, Any]
    if fold is None:
        fold = not q.is_cuda or q.dtype == torch.float32
        if mask is not None and not fold:  # of the fused kernels, only cuDNN takes a mask and GQA
            with choice():
                options = {"attn_mask": mask, "enable_gqa": q.shape[1] > k.shape[1]}
                fold = _chosen_kernel(q, k, v, options) != "cudnn"
    fold = fold and queries == 1 and q.shape[1] > k.shape[1]
    if fold:
        q = q.view(*k.shape[:2], -1, k.shape[3])  # [B,Hkv,group,D]
    grouped, causal = q.shape[1] > k.shape[1], problem.causal and queries > 1

    # is_causal has no window, and would align the mask top-left.
    if causal and (queries < keys or problem.first_key(end - 1) > end - keys):
        with choice():
            params = SDPAParams(q, k, v, None, 0, False, grouped)
            if q.is_cuda and not problem.chunk and can_use_flash_attention(params):
                return Run(partial(_flash_bottom_right, q, k, v, problem), detail="flash")
        positions = torch.arange(end - keys, end, device=q.device)
        hidden = problem.hides(positions, positions[-queries:, None])
        mask, causal = q.new_zeros(queries, keys).masked_fill_(hidden, HIDDEN), False
    options = {"attn_mask": mask, "is_causal": causal, "enable_gqa": grouped}
    options["scale"] = problem.scale
    out_shape = problem.out_shape

    def call() -> Tensor:
        with choice():
            out = scaled_dot_product_attention(q, k, v, **options)
        return out.reshape(out_shape) if fold else out.transpose(1, 2)

    with choice():
        kernel = _chosen_kernel(q, k, v, options)
    return Run(call, detail=kernel + ", folded" * fold + ", masked" * (mask is not None))


def _with_lse(p: DenseProblem, choice: Choice) -> Run:
    """SDPA keeps the log-sum-exp to itself, so this calls the operator that it would choose.

    Torch's own ring attention does the same.
    """
    q, k, v = (x.transpose(1, 2) for x in (p.q, p.k, p.v))
    causal, queries = p.causal and q.shape[2] > 1, q.shape[2]
    with choice():
        options = {"is_causal": causal, "enable_gqa": q.shape[1] > k.shape[1]}
        kernel = _chosen_kernel(q, k, v, options)
    if kernel == "math" or q.shape[-1] % 8:
        return eager.plan(p)
    name = f"_scaled_dot_product_{kernel}_attention{'' if q.is_cuda else '_for_cpu'}"
    arguments = (q, k, v) if kernel == "flash" else (q, k, v, None, True)  # no bias; keep the lse
    operator = partial(getattr(torch.ops.aten, name), *arguments, is_causal=causal, scale=p.scale)

    def call() -> tuple[Tensor, Tensor]:
        out, lse, *_ = operator()
        return out.transpose(1, 2), lse.flatten(2)[..., :queries]  # the kernels pad it differently

    return Run(call, detail=kernel)


def _flash_bottom_right(q: Tensor, k: Tensor, v: Tensor, problem: DenseProblem) -> Tensor:
    """What SDPA runs for `causal_lower_right`, whose mask object allocates Sq x Skv on the host."""
    dim = q.shape[-1]
    if dim % 8:
        q, k, v = (torch.nn.functional.pad(x, (0, -dim % 8)) for x in (q, k, v))
    inputs = (*(x.transpose(1, 2) for x in (q, k, v)), None, None)
    return causal_flash(problem, *inputs, most_queries=q.shape[2], most_keys=k.shape[2])[..., :dim]


def _chosen_kernel(q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> str:
    """The kernel that torch will run. If none will, decline with the reasons that it warns of."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            chosen = SDPBackend(torch._fused_sdp_choice(q, k, v, **options))
        except RuntimeError as error:
            said = [re.sub(r"\s*\(Triggered internally.*", "", str(w.message)) for w in caught]
            reasons = [text for text in said if not re.search("disabled|not used because", text)]
            raise Unsupported(" ".join(reasons) or str(error)) from error
    return chosen.name.removesuffix("_ATTENTION").lower()
