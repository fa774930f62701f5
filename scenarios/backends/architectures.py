"""Declining a GPU for which a library has no kernel."""

import torch
from torch import Tensor

from ..attention.limits import require


def require_architecture(q: Tensor, *majors: int) -> None:
    """`majors` are of NVIDIA's compute capability: 9 is Hopper."""
    if q.is_cuda:
        major, minor = torch.cuda.get_device_capability(q.device)
        listed = " or ".join(f"{number}.x" for number in majors)
        require(major in majors, f"needs compute capability {listed}, not {major}.{minor}")
