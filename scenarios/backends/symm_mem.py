"""torch's all-reduces over symmetric memory. Each call first copies `x` into that memory."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from sweeper import Unsupported
from sweeper.scenarios.communication.peers import require_peer_access
from sweeper.scenarios.communication.problems import CollectiveProblem
from sweeper.scenarios.kernels.peer_atomics import why_no_atomics


def one_shot(problem: CollectiveProblem) -> Callable[[], Tensor]:
    buffer, _ = _staging(problem, "one_shot")
    op, out = torch.ops.symm_mem.one_shot_all_reduce_copy_out, torch.empty_like(problem.x)
    return _tried(lambda: op(buffer, problem.x, "sum", problem.group.group_name, out), problem)


def two_shot(problem: CollectiveProblem) -> Callable[[], Tensor]:
    buffer, _ = _staging(problem, "two_shot")
    op = torch.ops.symm_mem.two_shot_all_reduce_
    return _tried(lambda: op(buffer.copy_(problem.x), "sum", problem.group.group_name), problem)


def multimem(problem: CollectiveProblem) -> Callable[[], Tensor]:
    buffer, handle = _staging(problem, "multimem")
    if not handle.multicast_ptr:
        raise Unsupported("needs multicast: Hopper or later, on NVSwitch, a GPU for each rank")
    op = torch.ops.symm_mem.multimem_all_reduce_
    return _tried(lambda: op(buffer.copy_(problem.x), "sum", problem.group.group_name), problem)


def _staging(problem: CollectiveProblem, backend: str) -> tuple[Tensor, Any]:
    """A symmetric tensor like `x`, and its handle."""
    x = problem.x
    if problem.group.size() == 1:
        raise Unsupported("needs two ranks or more")
    require_peer_access(problem, may_share_gpu=True)
    gpus = range(min(problem.group.size(), torch.cuda.device_count()))
    if reason := why_no_atomics(gpus):  # its barrier is a compare-and-swap on the peer's flags
        raise Unsupported(reason)
    if x.nbytes % 4:
        raise Unsupported(f"needs a multiple of 4 bytes, not {x.nbytes}")
    memory, handle = _allocate(backend, problem.group, max(problem.max_bytes, x.nbytes), x.device)
    return memory[: x.nbytes].view(x.dtype), handle


# Never freed: ranks that freed a buffer at different times would not agree on their next one.
@functools.cache
def _allocate(
    backend: str, group: ProcessGroup, size: int, device: torch.device
) -> tuple[Tensor, Any]:
    import torch.distributed._symmetric_memory as symm_mem

    memory = symm_mem.empty(size, dtype=torch.uint8, device=device)
    return memory, symm_mem.rendezvous(memory, group)


def _tried(run: Callable[[], Tensor], problem: CollectiveProblem) -> Callable[[], Tensor]:
    """Which dtypes the kernels take depends on torch's version, so ask them."""
    try:
        run()
    except RuntimeError as error:
        if "not implemented for" not in str(error):
            raise
        raise Unsupported(f"torch has no kernel for {problem.x.dtype}: use dtype=bf16") from error
    return run
