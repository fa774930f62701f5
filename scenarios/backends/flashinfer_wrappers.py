"""What FlashInfer's batch wrappers have in common.

Lengths never change after planning, so their `use_cuda_graph`, which pads the plan for new lengths,
stays off.
"""

from collections.abc import Callable
from copy import copy
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from ..attention.problems import Problem
from .flashinfer_paging import HEAD_DIMS
from .limits import require, require_dtype, require_head_dim
from .operands import head_dims

WORKSPACE_BYTES = 384 * 2**20  # fa2 prefill with many heads outgrows the recommended 128 MiB


@cache
def workspace(device: torch.device, size: int = WORKSPACE_BYTES) -> Tensor:
    """Scratch for split-KV. Calls run one after another, so all of them can share it."""
    return torch.zeros(size, dtype=torch.uint8, device=device)


def planned(wrapper: Any, *batch: Any, **options: Any) -> Callable[[], object]:
    """Plans `wrapper`, and returns a function that does the same work again.

    That one plans a copy: `plan` replaces index tensors whose addresses a captured graph holds.
    """
    wrapper.plan(*batch, **options)
    return partial(copy(wrapper).plan, *batch, **options)


def chosen(wrapper: Any) -> str:
    """What `auto` became. Only the decode wrapper of later releases says so in public."""
    return str(getattr(wrapper, "resolved_backend", None) or getattr(wrapper, "_backend", "auto"))


def require_heads(p: Problem) -> None:
    require_dtype(p.q, "bf16", "fp16")
    dim, v_dim = head_dims(p)
    if dim == v_dim:
        require_head_dim(p.q, HEAD_DIMS)
    else:
        reason = f"takes a v_head_dim of its own only at 192/128, not {dim}/{v_dim}"
        require((dim, v_dim) == (192, 128), reason)
