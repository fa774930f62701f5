"""The torch operations that several backends are made of."""

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor

from sweeper.scenarios.communication.problems import NormProblem


def add_norm(summed: Tensor, residual: Tensor, problem: NormProblem) -> tuple[Tensor, Tensor]:
    """`(normed, residual_out)`, with the problem's weight and eps."""
    residual_out = summed + residual
    normed = torch.rms_norm(residual_out, problem.weight.shape, problem.weight, problem.eps)
    return normed, residual_out


def _newest(name: str, old_name: str) -> Callable[..., object]:
    function: Callable[..., object] = getattr(dist, name if hasattr(dist, name) else old_name)
    return function


# 2.13 renamed these two, and warns of the old names.
all_gather_single = _newest("all_gather_single", "all_gather_into_tensor")
reduce_scatter_single = _newest("reduce_scatter_single", "reduce_scatter_tensor")
