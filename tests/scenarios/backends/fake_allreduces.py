"""Stand-ins for SGLang, aiter and FlashInfer that sum over gloo and keep the libraries' traps.

Importing this file installs them. Its public functions are backends: our adapters, over the fakes.
Rank 0 notes what is opened and closed in events.txt.
"""

import os
import sys
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType, SimpleNamespace

import torch
import torch.distributed as dist

from sweeper import Run
from sweeper.scenarios.backends import aiter, flashinfer_comm, sglang

EVENTS = Path(os.environ["FAKE_EVENTS"])
state = SimpleNamespace(in_graph=False, tp=None, published=None, rocm=True)


def _note(event):
    if dist.get_rank() == 0:  # raises once the default group is gone, as SGLang's close() does
        with EVENTS.open("a") as file:
            print(event, file=file)


def _sum(x):
    out = x.clone()
    dist.all_reduce(out)
    return out


def _add_norm(summed, residual, weight, eps):
    out = summed + residual
    return torch.rms_norm(out, weight.shape, weight, eps), out


class _Base:
    cut_off = 1 << 40

    def __init__(self, group, device, max_size):
        assert dist.get_backend(group) != "nccl"
        self.disabled = group.size() not in (2, 4, 6, 8)
        self.max_size, self.capturing, self.closed = max_size, False, False
        _note(f"open {type(self).__name__} {max_size}")

    def should_custom_ar(self, x):
        return not self.disabled and x.nbytes % 16 == 0 and x.nbytes <= self.cut_off

    def custom_all_reduce(self, x):
        assert not self.closed
        if not self.should_custom_ar(x):
            return None
        if x.nbytes > self.max_size:
            raise RuntimeError("registered buffer is too small")
        if state.in_graph and not self.capturing:
            raise RuntimeError("the graph's buffers would never be registered")
        return torch.zeros_like(x) if self.capturing and not state.in_graph else _sum(x)

    @contextmanager
    def capture(self):
        self.capturing = True
        yield
        self.capturing = False

    def close(self):
        self.closed = True
        _note(f"close {type(self).__name__}")


class SGLang(_Base):
    def __init__(self, group, device, max_size=8 << 20):
        assert os.environ.get("SGLANG_SKIP_P2P_CHECK") == "1" or state.tp, "no world group"
        super().__init__(group, device, max_size)


class Disabled(SGLang):
    def __init__(self, group, device, max_size):
        super().__init__(group, device, max_size)
        self.disabled = True


class Aiter(_Base):
    cut_off = 64 << 10  # stands for 64 MiB, which holds whatever max_size is

    def __init__(self, group, device, max_size=1 << 30):
        super().__init__(group, device, max_size)

    def custom_fused_ar_rms(self, x, residual, weight, eps, use_1stage):
        if x.shape[1] % 8 or not 512 <= x.shape[1] <= 16384:
            raise RuntimeError("unsupported hidden size")
        summed = self.custom_all_reduce(x)
        return None if summed is None else _add_norm(summed, residual, weight, eps)


def _initialize_0_5(tensor_model_parallel_size=1):
    assert state.tp is None, "tensor model parallel group is already initialized"
    assert tensor_model_parallel_size == dist.get_world_size()
    state.tp = SimpleNamespace()
    state.tp.ca_comm = (Aiter if state.rocm else SGLang)(dist.new_group(backend="gloo"), "cpu")


def _initialize_1_0(backend=None):
    _initialize_0_5(state.published)


def _publish(*, world_rank, tp_size):
    assert world_rank == dist.get_rank()
    state.published = tp_size


def _destroy_model_parallel():
    state.tp.ca_comm.close()
    state.tp = state.published = None


def _tp_all_reduce(x):
    out = state.tp.ca_comm.custom_all_reduce(x)
    if out is None:  # silently NCCL, in place
        dist.all_reduce(out := x)
    return out


def _tp_fused(*inputs):
    return state.tp.ca_comm.custom_fused_ar_rms(*inputs, False) if state.rocm else None


@contextmanager
def _graph_capture():
    with state.tp.ca_comm.capture():
        yield SimpleNamespace(stream="SGLang's stream")


def _create_workspace(backend, world_size, rank, max_token_num, hidden_dim, dtype, group):
    assert (backend, world_size, rank) == ("trtllm", group.size(), group.rank())
    _note("open workspace")
    return SimpleNamespace(
        room=max_token_num * hidden_dim, destroy=lambda: _note("close workspace")
    )


def _fusion(x, workspace, pattern, *, residual_in, rms_gamma, rms_eps=1e-6, **outputs):
    assert pattern == 1 and x.numel() <= workspace.room
    residual = residual_in.clone()
    dist.broadcast(residual, 0)  # it takes the residual to be the same on all ranks
    normed, residual_out = _add_norm(_sum(x), residual, rms_gamma, rms_eps)
    for name, value in ("norm_out", normed), ("residual_out", residual_out):
        outputs.get(name, value).copy_(value)
    return outputs.get("norm_out", _sum(x))


def _module(name, **members):
    parent, _, child = name.rpartition(".")
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members, __path__=[])
    if parent:
        setattr(sys.modules.get(parent) or _module(parent), child, module)
    return module


_module("aiter.dist.device_communicators.custom_all_reduce", CustomAllreduce=Aiter)
_module("sglang.test.test_utils", publish_build_topology=_publish)
_custom = _module("sglang.srt.distributed.device_communicators.custom_all_reduce")
_parallel_state = _module(
    "sglang.srt.distributed.parallel_state",
    set_custom_all_reduce=lambda enable: None,
    init_distributed_environment=lambda world_size, rank, backend: None,
    get_tp_group=lambda: state.tp,
    graph_capture=_graph_capture,
    destroy_model_parallel=_destroy_model_parallel,
    destroy_distributed_environment=dist.destroy_process_group,
)
_module(
    "sglang.srt.distributed.communication_op",
    tensor_model_parallel_all_reduce=_tp_all_reduce,
    tensor_model_parallel_fused_allreduce_rmsnorm=_tp_fused,
)
_module(
    "flashinfer.comm",
    AllReduceFusionPattern=SimpleNamespace(kAllReduce=0, kARResidualRMSNorm=1),
    create_allreduce_fusion_workspace=_create_workspace,
    allreduce_fusion=_fusion,
)


def _eager_and_captured(adapter, problem, stream=None):
    """A CPU has no graphs, so each call is made twice: as it is, and as a capture makes it."""
    with contextmanager(adapter)(problem) as run:

        def call():
            x = problem.x.clone()
            with run.capture() as given:
                assert given == stream
                state.in_graph = True
                captured = run()
                state.in_graph = False
            problem.x.copy_(x)
            eager = run()
            torch.testing.assert_close(captured, eager)
            return eager

        yield Run(call, detail=run.detail)


def _choose_sglang(problem):
    """One token runs on SGLang 0.5.10 and NVIDIA, more on 1.0 and ROCm: one sweep sees both."""
    state.rocm = len(problem.x) > 1
    _parallel_state.initialize_model_parallel = _initialize_1_0 if state.rocm else _initialize_0_5


def sglang_sum(problem):
    _custom.CustomAllreduce = SGLang
    yield from _eager_and_captured(sglang.allreduce, problem)


def sglang_disabled(problem):
    _custom.CustomAllreduce = Disabled
    yield from _eager_and_captured(sglang.allreduce, problem)


def aiter_sum(problem):
    yield from _eager_and_captured(aiter.allreduce, problem)


def sglang_fused(problem):
    _choose_sglang(problem)
    yield from _eager_and_captured(sglang.allreduce_rmsnorm, problem, "SGLang's stream")


def sglang_split(problem):
    _choose_sglang(problem)
    yield from _eager_and_captured(sglang.split, problem, "SGLang's stream")


def aiter_fused(problem):
    yield from _eager_and_captured(aiter.allreduce_rmsnorm, problem)


def flashinfer_fused(problem):
    yield from flashinfer_comm.allreduce_rmsnorm(problem)
