"""For backends: declining what a library does not serve, in the same words everywhere."""

from collections.abc import Collection

import torch
from torch import Tensor

from sweeper import Unsupported

_NAMES = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}


def require(condition: bool, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def require_dtype(q: Tensor, *names: str) -> None:
    require(_NAMES[q.dtype] in names, f"needs {' or '.join(names)}, not {_NAMES[q.dtype]}")


def require_head_dim(q: Tensor, dims: Collection[int]) -> None:
    listed = ", ".join(map(str, dims))
    if isinstance(dims, range):
        listed = f"a multiple of {dims.step} up to {dims[-1]}"
    require(q.shape[-1] in dims, f"takes head_dim {listed}, not {q.shape[-1]}")


def require_ampere(q: Tensor) -> None:
    if q.is_cuda and not torch.version.hip:
        major, minor = torch.cuda.get_device_capability(q.device)
        require(major >= 8, f"needs compute capability 8.0 or later, not {major}.{minor}")
