"""SGLang's CustomAllreduce class, and its tensor-parallel group for the fused norm."""

import inspect
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch.distributed as dist

from sweeper import Run, Unsupported
from sweeper.scenarios.communication.custom_allreduce import (
    WORLD_SIZES,
    communicator,
    require_aiter_fusion,
    require_world_size,
    run_of,
)
from sweeper.scenarios.communication.ops import add_norm
from sweeper.scenarios.communication.peers import require_peer_access, shared
from sweeper.scenarios.communication.problems import CollectiveProblem, NormProblem


def allreduce(problem: CollectiveProblem) -> Iterator[Run]:
    from sglang.srt.distributed.device_communicators.custom_all_reduce import CustomAllreduce

    # Its own probe needs SGLang's world group, and raises without; `communicator` asks the driver.
    os.environ.setdefault("SGLANG_SKIP_P2P_CHECK", "1")
    with communicator(CustomAllreduce, problem) as comm:
        yield run_of(lambda: comm.custom_all_reduce(problem.x), comm, problem, "CustomAllreduce")


def allreduce_rmsnorm(problem: NormProblem) -> Iterator[Run]:
    from sglang.srt.distributed import communication_op

    def run() -> Any:
        return communication_op.tensor_model_parallel_fused_allreduce_rmsnorm(
            problem.x, problem.residual, problem.weight, problem.eps
        )

    require_world_size(problem, WORLD_SIZES)
    require_peer_access(problem)
    with shared(_tensor_parallel_group) as tp:
        if hasattr(tp.ca_comm, "custom_fused_ar_rms"):
            require_aiter_fusion(problem)
        if run() is None:
            raise Unsupported("its fused op returned None, as it does on NVIDIA and over 64 MiB")
        yield Run(run, capture=_capture, detail=type(tp.ca_comm).__name__)


def split(problem: NormProblem) -> Iterator[Run]:
    """SGLang's choice of all-reduce, which may or may not work in place; then add and norm."""
    from sglang.srt.distributed.communication_op import tensor_model_parallel_all_reduce

    require_peer_access(problem)
    with shared(_tensor_parallel_group) as tp:
        comm = tp.ca_comm
        custom = comm is not None and not comm.disabled and comm.should_custom_ar(problem.x)
        yield Run(
            lambda: add_norm(
                tensor_model_parallel_all_reduce(problem.x), problem.residual, problem
            ),
            capture=_capture,
            detail=type(comm).__name__ if custom else "not its custom all-reduce",
        )


@contextmanager
def _tensor_parallel_group() -> Iterator[Any]:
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
    try:
        yield parallel_state.get_tp_group()
    finally:
        # Not destroy_distributed_environment as well: it would take the default group with it.
        parallel_state.destroy_model_parallel()


@contextmanager
def _capture() -> Iterator[Any]:
    from sglang.srt.distributed.parallel_state import graph_capture

    with graph_capture() as context:
        yield context.stream
