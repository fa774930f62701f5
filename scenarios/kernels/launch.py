"""The launch that carries out a plan."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import triton
from torch import Tensor

INTERPRETED: bool = triton.knobs.runtime.interpret


class Launch:
    """A kernel with its grid, and its arguments and compiler options by name.

    A call starts it on the current stream, and returns the argument `out`.
    """

    def __init__(self, kernel: Any, grid: tuple[int, int, int], **arguments: Any) -> None:
        self.kernel, self.grid = kernel, grid
        # Triton is to turn fused multiply-adds off by default, and the softmax's speed needs them.
        self.arguments: dict[str, Any] = {"enable_fp_fusion": True, **arguments}
        self._again: Callable[[], None] | None = None

    def __call__(self) -> Tensor:
        out: Tensor = self.arguments["out"]
        with torch.cuda.device_of(out):
            if self._again is not None:
                self._again()
            elif compiled := self.kernel[self.grid](**self.arguments):  # None if interpreted
                # The arguments never change, so later calls skip Triton's dispatch.
                values = (self.arguments[name] for name in self.kernel.arg_names)
                self._again = functools.partial(compiled[self.grid], *values)
        return out
