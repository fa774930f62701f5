"""What a GPU has, and declining one for which a library has no kernel."""

import torch
from torch import Tensor

from .limits import require


def capability(q: Tensor) -> tuple[int, int]:
    """NVIDIA's compute capability, where 9 is Hopper; (0, 0) on any other device."""
    is_nvidia = q.is_cuda and not torch.version.hip
    return torch.cuda.get_device_capability(q.device) if is_nvidia else (0, 0)


def processors(q: Tensor) -> int:
    """The SMs of a GPU; 0 on any other device."""
    return int(torch.cuda.get_device_properties(q.device).multi_processor_count) if q.is_cuda else 0


def require_architecture(q: Tensor, *majors: int, feature: str | None = None) -> None:
    if q.is_cuda:
        major, minor = capability(q)
        listed = " or ".join(f"{number}.x" for number in majors)
        reason = f"needs compute capability {listed}, not {major}.{minor}"
        require(major in majors, f"{feature} {reason}" if feature else reason)


def require_ampere(q: Tensor) -> None:
    """Of NVIDIA's GPUs. Any other device passes."""
    major, minor = capability(q)
    require(not 0 < major < 8, f"needs compute capability 8.0 or later, not {major}.{minor}")
