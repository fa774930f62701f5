"""Declining what a library does not serve, in the same words everywhere."""

from collections.abc import Collection

from torch import Tensor

from sweeper import Unsupported, dtype_name


def require(condition: bool, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def require_dtype(q: Tensor, *names: str) -> None:
    name = dtype_name(q.dtype)
    require(name in names, f"needs {' or '.join(names)}, not {name}")


def require_head_dim(q: Tensor, dims: Collection[int]) -> None:
    listed = ", ".join(map(str, dims))
    if isinstance(dims, range):
        listed = f"a multiple of {dims.step} up to {dims[-1]}"
    require(q.shape[-1] in dims, f"takes head_dim {listed}, not {q.shape[-1]}")
