"""SGLang's own all-reduce kernels, and its tensor-parallel group for the fused norm."""

import functools
import inspect
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import ProcessGroup

from sweeper import Run, Unsupported
from sweeper.scenarios.communication.custom_allreduce import (
    WORLD_SIZES,
    all_reduce,
    communicator,
    require_aiter_fusion,
    require_world_size,
)
from sweeper.scenarios.communication.ops import add_norm
from sweeper.scenarios.communication.peers import require_peer_access
from sweeper.scenarios.communication.problems import CollectiveProblem, NormProblem


def allreduce(problem: CollectiveProblem) -> Run:
    if problem.group.size() == 1:
        raise Unsupported("needs two ranks or more")
    _require_peers(problem)
    cls = _own_class(problem.cpu_group, problem.x.device)
    if not _is_v2(cls):  # SGLang chooses V2 only for a group that V2 serves
        require_world_size(problem, WORLD_SIZES)
    return all_reduce(communicator(cls, problem), problem)


def allreduce_rmsnorm(problem: NormProblem) -> Run:
    from sglang.srt.distributed import communication_op

    def run() -> Any:
        return communication_op.tensor_model_parallel_fused_allreduce_rmsnorm(
            problem.x, problem.residual, problem.weight, problem.eps
        )

    require_world_size(problem, WORLD_SIZES)
    _require_peers(problem)
    tp = _tensor_parallel_group()
    if hasattr(tp.ca_comm, "custom_fused_ar_rms"):
        require_aiter_fusion(problem)
    if run() is None:
        raise Unsupported(
            "its fused op returned None, as it does over 64 MiB, "
            "and on NVIDIA, where it fuses with FlashInfer's kernels"
        )
    return Run(run, capture=_capture, detail=type(tp.ca_comm).__name__)


def split(problem: NormProblem) -> Run:
    """SGLang's choice of all-reduce, which may or may not work in place; then add and norm."""
    from sglang.srt.distributed.communication_op import tensor_model_parallel_all_reduce

    _require_peers(problem)
    comm = _tensor_parallel_group().ca_comm
    custom = comm is not None and not comm.disabled and comm.should_custom_ar(problem.x)
    return Run(
        lambda: add_norm(tensor_model_parallel_all_reduce(problem.x), problem.residual, problem),
        capture=_capture,
        detail=type(comm).__name__ if custom else "not its custom all-reduce",
    )


def _require_peers(problem: CollectiveProblem) -> None:
    """The driver is asked in place of SGLang's own probe, which raises without its world group."""
    require_peer_access(problem)
    os.environ.setdefault("SGLANG_SKIP_P2P_CHECK", "1")


@functools.cache
def _own_class(cpu_group: ProcessGroup, device: torch.device) -> Any:
    """CustomAllReduceV2 where SGLang chooses it. Never aiter's class, which has its own backend."""
    from sglang.srt.distributed.device_communicators import custom_all_reduce

    dispatch = custom_all_reduce.dispatch_custom_allreduce
    takes_group = "group" in inspect.signature(dispatch).parameters  # 0.5 takes nothing
    chosen = dispatch(group=cpu_group, device=device) if takes_group else dispatch()
    return chosen if _is_v2(chosen) else custom_all_reduce.CustomAllreduce


def _is_v2(cls: Any) -> bool:
    return getattr(cls, "__name__", None) == "CustomAllReduceV2"  # a partial has no name


# Never destroyed: that would free none of their NCCL communicators.
@functools.cache
def _tensor_parallel_group() -> Any:
    """SGLang's groups over all ranks, on top of the runner's default group."""
    from sglang.srt.distributed import parallel_state

    ranks, rank = dist.get_world_size(), dist.get_rank()
    sizes = {"tensor_model_parallel_size": ranks}
    accepted = inspect.signature(parallel_state.initialize_model_parallel).parameters
    if "tensor_model_parallel_size" not in accepted:
        from sglang.test.test_utils import publish_build_topology

        publish_build_topology(world_rank=rank, tp_size=ranks)  # 1.0 reads the sizes from there
        sizes = {}
    parallel_state.set_custom_all_reduce(True)
    parallel_state.init_distributed_environment(ranks, rank, backend=dist.get_backend())
    parallel_state.initialize_model_parallel(**sizes)
    return parallel_state.get_tp_group()


@contextmanager
def _capture() -> Iterator[Any]:
    from sglang.srt.distributed.parallel_state import graph_capture

    with graph_capture() as context:
        yield context.stream
