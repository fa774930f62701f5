"""The global and thread-local state of torch that decides which kernel a call gets.

Some of it has no public getter or setter: the stacks of modes, the order in which SDPA tries its
kernels, and the registry of custom operators. Those private names are used here alone.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

import torch
from torch import overrides
from torch._library.custom_ops import OPDEF_TO_LIB
from torch.backends import cuda, cudnn, mkldnn
from torch.utils import _python_dispatch as dispatch

from sweeper.worker.failure import WorkerUnusable
from sweeper.worker.isolation.setting import Setting, attributes

_PRECISIONS: list[Any] = [torch.backends, cudnn, mkldnn, cuda.matmul, cudnn.conv, mkldnn.matmul]  # type: ignore[attr-defined]
_defined_by_backends: set[str] = set()


@cache
def settle(device: torch.device) -> None:
    """torch puts SDPA's kernels in order on its first call on a GPU, with cuDNN first on some.

    Left to a backend, that would count as its own change, and the others would keep another order.
    """
    if device.type == "cuda":
        x = torch.zeros(1, 1, 1, 8, dtype=torch.float32, device=device)
        torch.nn.functional.scaled_dot_product_attention(x, x, x)


@contextmanager
def guarding_operators(own: set[str]) -> Iterator[None]:
    """`torch.library.custom_op` silently replaces an operator of the same name.

    Two versions of one kernel would then both run the later one. `own` gains the new names.
    """
    before = OPDEF_TO_LIB.copy()
    try:
        yield
    finally:
        if before != OPDEF_TO_LIB:
            defined = {name for name, one in OPDEF_TO_LIB.items() if one is not before.get(name)}
            if taken := defined & _defined_by_backends - own:
                raise WorkerUnusable(f"it replaced the operator {min(taken)} of another backend")
            own |= defined
            _defined_by_backends.update(defined)


def _mode_stack(
    read: Callable[[], list[Any]], pop: Callable[[], object], push: Callable[[Any], object]
) -> Setting:
    def replace(modes: list[Any]) -> None:
        for _ in read():
            pop()
        for mode in modes:
            push(mode)

    return Setting(read, replace)


def _precisions() -> tuple[str, list[str]]:
    """TF32 has an older switch and newer ones. The older cannot be read while they disagree."""
    older = "highest"
    with suppress(RuntimeError):
        older = torch.get_float32_matmul_precision()
    return older, [owner.fp32_precision for owner in _PRECISIONS]


def _set_precisions(value: tuple[str, list[str]]) -> None:
    torch.set_float32_matmul_precision(value[0])
    for owner, precision in zip(_PRECISIONS, value[1], strict=True):
        owner.fp32_precision = precision


def _autocast(device: str) -> Setting:
    def put(value: tuple[bool, torch.dtype]) -> None:
        torch.set_autocast_enabled(device, value[0])
        torch.set_autocast_dtype(device, value[1])
        torch.clear_autocast_cache()

    def get() -> tuple[bool, torch.dtype]:
        return torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)

    return Setting(get, put)


def _determinism() -> tuple[bool, bool]:
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    return torch.are_deterministic_algorithms_enabled(), warn_only


def _current_stream() -> torch.cuda.Stream | None:
    return torch.cuda.current_stream() if torch.cuda.is_initialized() else None  # type: ignore[no-untyped-call]


def _default_device() -> object:
    return getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)


SETTINGS = [
    _mode_stack(
        overrides._get_current_function_mode_stack, overrides._pop_mode, overrides._push_mode
    ),
    _mode_stack(dispatch._get_current_dispatch_mode_stack, dispatch._pop_mode, dispatch._push_mode),
    Setting(_default_device, partial(setattr, torch._GLOBAL_DEVICE_CONTEXT, "device_context")),
    Setting(torch.get_default_dtype, torch.set_default_dtype),
    Setting(torch.is_grad_enabled, torch.set_grad_enabled),
    _autocast("cpu"),
    _autocast("cuda"),
    Setting(torch.get_num_threads, torch.set_num_threads),
    Setting(_current_stream, lambda stream: stream and torch.cuda.set_stream(stream)),
    Setting(cuda.flash_sdp_enabled, cuda.enable_flash_sdp),
    Setting(cuda.mem_efficient_sdp_enabled, cuda.enable_mem_efficient_sdp),
    Setting(cuda.cudnn_sdp_enabled, cuda.enable_cudnn_sdp),
    Setting(cuda.math_sdp_enabled, cuda.enable_math_sdp),
    Setting(cuda.fp16_bf16_reduction_math_sdp_allowed, cuda.allow_fp16_bf16_reduction_math_sdp),
    Setting(torch._C._get_overrideable_sdp_enabled, torch._C._set_sdp_use_overrideable),
    Setting(torch._C._get_sdp_priority_order, torch._C._set_sdp_priority_order),
    Setting(_precisions, _set_precisions),
    *attributes(
        cuda.matmul,
        "allow_fp16_reduced_precision_reduction",
        "allow_bf16_reduced_precision_reduction",
        "allow_fp16_accumulation",
    ),
    *attributes(cudnn, "enabled", "benchmark", "deterministic"),
    *attributes(mkldnn, "enabled"),
    Setting(_determinism, lambda on: torch.use_deterministic_algorithms(on[0], warn_only=on[1])),
    Setting(torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    # Some libraries are meant to be patched in, as `F.scaled_dot_product_attention = theirs`.
    *(
        Setting(vars(module).copy, vars(module).update)
        for module in (torch, torch.nn.functional, torch.distributed)
    ),
]
