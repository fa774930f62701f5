"""A stand-in for flashinfer.comm 0.7.8 that sums over gloo and keeps the library's traps."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import torch
import torch.distributed as dist

AllReduceFusionPattern = SimpleNamespace(kAllReduce=0, kARResidualRMSNorm=1)
ONE_SHOT_MIB = {2: 512, 4: 64, 8: 42}  # of the TensorRT-LLM kernels; 16 ranks are missing

# "switch" has multicast. "bridge" claims to, and fails when a buffer is mapped. "pcie" has none.
machine = SimpleNamespace(links="switch", workspaces=[])


@dataclass
class TorchDistBackend:
    group: object = None


@dataclass
class Workspace:
    backend: str
    world_size: int
    elements: int
    dtype: torch.dtype
    calls: list = field(default_factory=list)

    def is_buffer_size_sufficient(self, tp_size, num_tokens, hidden_dim, dtype):
        alike = (tp_size, dtype.itemsize) == (self.world_size, self.dtype.itemsize)
        return alike and num_tokens * hidden_dim <= self.elements


def create_allreduce_fusion_workspace(
    backend="auto", *, world_size, rank, max_token_num, hidden_dim, dtype, comm_backend=None, group
):
    assert (world_size, rank) == (group.size(), group.rank())
    if backend == "auto":
        backend = "trtllm" if machine.links == "pcie" else "mnnvl"
    if backend not in ("trtllm", "mnnvl"):
        raise RuntimeError(f"Unknown backend: {backend}")
    if backend == "mnnvl" and comm_backend is None:
        raise ImportError("mpi4py")
    if backend == "mnnvl" and machine.links != "switch":
        raise RuntimeError("Multicast pointer is null")
    machine.workspaces.append(Workspace(backend, world_size, max_token_num * hidden_dim, dtype))
    return machine.workspaces[-1]


def allreduce_fusion(
    input,
    workspace,
    pattern,
    *,
    launch_with_pdl=False,
    output=None,
    residual_out=None,
    norm_out=None,
    residual_in=None,
    rms_gamma=None,
    rms_eps=1e-6,
    use_oneshot=None,
    fp32_acc=False,
):
    (tokens, hidden), ranks = input.shape, workspace.world_size
    assert workspace.is_buffer_size_sufficient(ranks, tokens, hidden, input.dtype)
    assert input[0].nbytes % 16 == 0
    if workspace.backend == "trtllm":
        if use_oneshot is None:
            use_oneshot = 2 * input.nbytes * ranks <= ONE_SHOT_MIB[ranks] << 20
        assert use_oneshot or tokens > ranks
    workspace.calls.append(SimpleNamespace(pdl=launch_with_pdl, oneshot=use_oneshot, fp32=fp32_acc))
    summed = input.clone()
    if dist.is_initialized():
        dist.all_reduce(summed)
    if pattern == AllReduceFusionPattern.kAllReduce:
        return summed if output is None else output.copy_(summed)
    residual = residual_in.clone()
    if dist.is_initialized():
        dist.broadcast(residual, 0)  # it takes the residual to be the same on all ranks
    added = summed + residual
    if residual_out is not None:
        residual_out.copy_(added)
    normed = torch.rms_norm(added, rms_gamma.shape, rms_gamma, rms_eps)
    return summed if norm_out is None else norm_out.copy_(normed)
