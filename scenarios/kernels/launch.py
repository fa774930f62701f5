"""A kernel launch that can be made again."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import triton

INTERPRETED: bool = triton.knobs.runtime.interpret


class Launch:
    """A kernel with its grid, and its arguments and compiler options by name.

    A call starts it on the current stream of `device`.
    """

    def __init__(
        self, kernel: Any, grid: tuple[int, int, int], device: torch.device, **arguments: Any
    ) -> None:
        self.kernel, self.grid = kernel, grid
        self._gpu = device.index if device.type == "cuda" else -1
        # Triton is to turn fused multiply-adds off by default, and the softmax's speed needs them.
        self.arguments: dict[str, Any] = {"enable_fp_fusion": True, **arguments}
        self._again: Callable[[], None] | None = None

    def __call__(self) -> None:
        with torch.cuda.device(self._gpu):
            if self._again is not None:
                self._again()
            elif compiled := self.kernel[self.grid](**self.arguments):  # None if interpreted
                # The arguments never change, so later calls skip Triton's dispatch.
                values = (self.arguments[name] for name in self.kernel.arg_names)
                self._again = functools.partial(compiled[self.grid], *values)
