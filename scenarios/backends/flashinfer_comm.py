"""FlashInfer's all-reduce, alone or fused with add and RMSNorm, on one node."""

import math
from typing import Any

import torch
from torch import Tensor

from sweeper import Run, Unsupported
from sweeper.scenarios.communication.custom_allreduce import require_world_size
from sweeper.scenarios.communication.peers import require_peer_access
from sweeper.scenarios.communication.problems import CollectiveProblem, NormProblem

_BACKENDS = ("auto", "trtllm", "mnnvl")
_WIDEST_ROW, _NARROWEST_ROW = 8192, 256  # elements, into which a flat message is folded
_ONE_SHOT_BYTES = 21 << 20  # over all ranks: FlashInfer's limit for eight

# Never destroyed: `destroy()` leaves the buffers allocated. By group, backend and dtype.
_built: dict[tuple[object, str, torch.dtype], list[Any]] = {}


def allreduce(
    problem: CollectiveProblem, backend: str = "auto", launch_with_pdl: bool = True
) -> Run:
    from flashinfer.comm import AllReduceFusionPattern, allreduce_fusion

    elements = problem.x.numel()
    if elements % _NARROWEST_ROW:
        raise Unsupported(f"needs a multiple of {_NARROWEST_ROW} elements, not {elements}")
    x = problem.x.view(-1, math.gcd(elements, _WIDEST_ROW))
    workspace, out = _workspace(problem, x, backend), torch.empty_like(problem.x)
    arguments = {
        "output": out.view_as(x),
        "launch_with_pdl": launch_with_pdl,
        "use_oneshot": _use_oneshot(workspace, x),
    }

    def run() -> Tensor:
        allreduce_fusion(x, workspace, AllReduceFusionPattern.kAllReduce, **arguments)
        return out

    return Run(run, detail=workspace.backend)


def allreduce_rmsnorm(
    problem: NormProblem, backend: str = "auto", launch_with_pdl: bool = True, fp32_acc: bool = True
) -> Run:
    from flashinfer.comm import AllReduceFusionPattern, allreduce_fusion

    x = problem.x
    if not problem.same_residual:
        raise Unsupported("needs the same residual on all ranks")
    if x[0].nbytes % 16:
        raise Unsupported(f"needs tokens of a multiple of 16 bytes, not {x[0].nbytes}")
    workspace = _workspace(problem, x, backend)
    normed, residual_out = torch.empty_like(x), torch.empty_like(x)
    arguments = {
        "residual_in": problem.residual,
        "rms_gamma": problem.weight,
        "rms_eps": problem.eps,
        "norm_out": normed,  # it returns one tensor at most, so both outputs are passed in
        "residual_out": residual_out,
        "launch_with_pdl": launch_with_pdl,
        "fp32_acc": fp32_acc,
        "use_oneshot": _use_oneshot(workspace, x),
    }

    def run() -> tuple[Tensor, Tensor]:
        allreduce_fusion(x, workspace, AllReduceFusionPattern.kARResidualRMSNorm, **arguments)
        return normed, residual_out

    return Run(run, detail=workspace.backend)


def _use_oneshot(workspace: Any, x: Tensor) -> bool | None:
    """None leaves it to FlashInfer, whose table for the TensorRT-LLM kernels lacks 16 ranks."""
    ranks = workspace.world_size
    if workspace.backend != "trtllm" or ranks <= 8:
        return None
    return bool(len(x) <= ranks or x.nbytes * ranks <= _ONE_SHOT_BYTES)  # two shots divide the rows


def _workspace(problem: CollectiveProblem, x: Tensor, backend: str) -> Any:
    """One of the worker's that takes x [tokens, hidden], or a new one for the job's largest."""
    if backend not in _BACKENDS:
        raise Unsupported(f"backend must be one of {', '.join(_BACKENDS)}, not {backend!r}")
    require_world_size(problem, (2, 4, 8, 16))
    require_peer_access(problem)
    built = _built.setdefault((problem.group, backend, x.dtype), [])
    for workspace in built:
        if workspace.is_buffer_size_sufficient(problem.group.size(), *x.shape, x.dtype):
            return workspace
    try:
        built.append(_create(problem, x, backend))
    except RuntimeError as error:
        if "multicast" not in str(error).lower():
            raise
        if backend != "auto":
            raise Unsupported(f"{backend} needs multicast: Hopper or later, on NVSwitch") from error
        built.append(_workspace(problem, x, "trtllm"))  # vLLM falls back in the same way
    return built[-1]


def _create(problem: CollectiveProblem, x: Tensor, backend: str) -> Any:
    from flashinfer.comm import create_allreduce_fusion_workspace
    from flashinfer.comm.mnnvl import TorchDistBackend

    return create_allreduce_fusion_workspace(
        backend=backend,
        world_size=problem.group.size(),
        rank=problem.group.rank(),
        max_token_num=max(len(x), math.ceil(problem.max_bytes / x[0].nbytes)),
        hidden_dim=x.shape[1],
        dtype=x.dtype,
        comm_backend=TorchDistBackend(group=problem.cpu_group),  # without it, mnnvl needs MPI
        group=problem.group,
    )
