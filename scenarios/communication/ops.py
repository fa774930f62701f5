"""torch's single-tensor collectives, which 2.13 renamed: it warns of the old names."""

from collections.abc import Callable

import torch.distributed as dist


def _newest(name: str, old_name: str) -> Callable[..., object]:
    function: Callable[..., object] = getattr(dist, name if hasattr(dist, name) else old_name)
    return function


all_gather_single = _newest("all_gather_single", "all_gather_into_tensor")
reduce_scatter_single = _newest("reduce_scatter_single", "reduce_scatter_tensor")
