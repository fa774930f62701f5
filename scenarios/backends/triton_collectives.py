"""Our own one-shot kernels, from scenarios/kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from sweeper import Unsupported
from sweeper.scenarios.communication.peers import require_peer_access
from sweeper.scenarios.communication.problems import CollectiveProblem, NormProblem
from sweeper.scenarios.kernels import NotSupported

if TYPE_CHECKING:
    from sweeper.scenarios.kernels.symm_workspace import Workspace


def allreduce(problem: CollectiveProblem) -> Callable[[], Tensor]:
    from sweeper.scenarios.kernels.allreduce import plan_allreduce

    with _planning(problem) as workspace:
        return plan_allreduce(problem.x, workspace)


def allreduce_rmsnorm(problem: NormProblem) -> Callable[[], tuple[Tensor, Tensor]]:
    from sweeper.scenarios.kernels.allreduce_rmsnorm import plan_allreduce_rmsnorm

    with _planning(problem) as workspace:
        return plan_allreduce_rmsnorm(
            problem.x, problem.residual, problem.weight, problem.eps, workspace
        )


@contextmanager
def _planning(problem: CollectiveProblem) -> Iterator[Workspace]:
    require_peer_access(problem, may_share_gpu=True)
    try:
        yield _workspace(problem.group, max(problem.max_bytes, problem.x.nbytes), problem.x.device)
    except NotSupported as error:
        raise Unsupported(str(error)) from error


# Never freed: ranks that freed a workspace at different times would not agree on their next one.
@functools.cache
def _workspace(group: ProcessGroup, max_bytes: int, device: torch.device) -> Workspace:
    from sweeper.scenarios.kernels.symm_workspace import Workspace

    return Workspace.create(group, max_bytes, device)
