"""FlashInfer's fused all-reduce, add and RMSNorm: the TensorRT-LLM kernels, on one node."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from sweeper import Run, Unsupported
from sweeper.scenarios.communication.custom_allreduce import require_world_size
from sweeper.scenarios.communication.peers import require_peer_access, shared
from sweeper.scenarios.communication.problems import NormProblem


def allreduce_rmsnorm(problem: NormProblem) -> Iterator[Run]:
    from flashinfer.comm import AllReduceFusionPattern, allreduce_fusion

    x = problem.x
    require_world_size(problem, (2, 4, 8, 16))
    require_peer_access(problem)
    if not problem.same_residual:
        raise Unsupported("needs the same residual on all ranks")
    if x[0].nbytes % 16:
        raise Unsupported(f"needs tokens of a multiple of 16 bytes, not {x[0].nbytes}")
    normed, residual_out = torch.empty_like(x), torch.empty_like(x)
    with shared(_workspace, problem.group, *x.shape, x.dtype) as workspace:

        def run() -> tuple[Tensor, Tensor]:
            allreduce_fusion(  # it returns one tensor at most, so both outputs are passed in
                x,
                workspace,
                AllReduceFusionPattern.kARResidualRMSNorm,
                residual_in=problem.residual,
                rms_gamma=problem.weight,
                rms_eps=problem.eps,
                norm_out=normed,
                residual_out=residual_out,
            )
            return normed, residual_out

        yield Run(run, detail="trtllm")


@contextmanager
def _workspace(group: ProcessGroup, tokens: int, hidden: int, dtype: torch.dtype) -> Iterator[Any]:
    from flashinfer.comm import create_allreduce_fusion_workspace

    workspace = create_allreduce_fusion_workspace(
        backend="trtllm",
        world_size=group.size(),
        rank=group.rank(),
        max_token_num=tokens,
        hidden_dim=hidden,
        dtype=dtype,
        group=group,
    )
    try:
        yield workspace
    finally:
        workspace.destroy()
