"""Stand-ins for SGLang, aiter and FlashInfer that sum over gloo and keep the libraries' traps.

Importing this file installs them. Its public functions are backends: our adapters, over the fakes.
Rank 0 notes what is opened and closed in the file FAKE_EVENTS. FAKE_SGLANG is "0.5" or "1.0", on
NVIDIA, or "1.0 rocm".
"""

import os
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace

import torch
import torch.distributed as dist

from sweeper import Run
from sweeper.scenarios.backends import aiter, flashinfer_comm, sglang
from sweeper.scenarios.communication.custom_allreduce import all_reduce, communicator
from tests.scenarios.backends import fake_flashinfer_comm

EVENTS = Path(os.environ["FAKE_EVENTS"])
OLD, ROCM = os.environ["FAKE_SGLANG"] == "0.5", "rocm" in os.environ["FAKE_SGLANG"]
state = SimpleNamespace(in_graph=False, tp=None, published=None)


def _note(event):
    if dist.get_rank() == 0:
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
        try:
            yield
        finally:
            self.capturing = False

    def close(self):
        self.closed = True
        _note(f"close {type(self).__name__}")


def _probe_peers():
    assert os.environ.get("SGLANG_SKIP_P2P_CHECK") == "1" or state.tp, "no world group"


class CustomAllreduce(_Base):
    def __init__(self, group, device, max_size=8 << 20):
        _probe_peers()
        super().__init__(group, device, max_size)


class CustomAllReduceV2(_Base):
    """It asserts where the older class returns None, and has its own limit inside a graph."""

    def __init__(self, group, device, max_size=None, *, max_pull_size=None, max_push_size=None):
        assert isinstance(device, torch.device)
        _probe_peers()
        super().__init__(group, device, max_size or 16 << 20)

    @property
    def cut_off(self):
        return min(self.max_size, 2 << 10 if state.in_graph else 64 << 10)

    def custom_all_reduce(self, x):
        assert self.should_custom_ar(x), "No algorithm"
        return _sum(x)


class Disabled(CustomAllreduce):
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


def _dispatch_0_5():
    return CustomAllreduce


def _dispatch_1_0(group, device):
    if ROCM:
        return partial(Aiter)
    _probe_peers()
    return CustomAllReduceV2


def _initialize_0_5(tensor_model_parallel_size=1):
    assert state.tp is None, "tensor model parallel group is already initialized"
    assert tensor_model_parallel_size == dist.get_world_size()
    _note("open groups")
    state.tp = SimpleNamespace(group=dist.new_group(backend="gloo"))
    place = {"group": state.tp.group, "device": torch.device("cpu")}
    state.tp.ca_comm = (_dispatch_0_5() if OLD else _dispatch_1_0(**place))(**place)


def _initialize_1_0(backend=None):
    _initialize_0_5(state.published)


def _publish(*, world_rank, tp_size):
    assert world_rank == dist.get_rank()
    state.published = tp_size


def _tp_all_reduce(x):
    if state.tp.ca_comm.should_custom_ar(x):
        return state.tp.ca_comm.custom_all_reduce(x)
    dist.all_reduce(x)  # silently NCCL, in place
    return x


def _tp_fused(*inputs):
    return state.tp.ca_comm.custom_fused_ar_rms(*inputs, False) if ROCM else None


@contextmanager
def _graph_capture():
    with state.tp.ca_comm.capture():
        yield SimpleNamespace(stream="SGLang's stream")


def _module(name, **members):
    parent, _, child = name.rpartition(".")
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members, __path__=[])
    if parent:
        setattr(sys.modules.get(parent) or _module(parent), child, module)
    return module


_module("aiter.dist.device_communicators.custom_all_reduce", CustomAllreduce=Aiter)
_module("sglang.test.test_utils", publish_build_topology=_publish)
_module(
    "sglang.srt.distributed.device_communicators.custom_all_reduce",
    CustomAllreduce=CustomAllreduce,
    dispatch_custom_allreduce=_dispatch_0_5 if OLD else _dispatch_1_0,
)
_module(
    "sglang.srt.distributed.parallel_state",
    set_custom_all_reduce=lambda enable: None,
    init_distributed_environment=lambda world_size, rank, backend: None,
    get_tp_group=lambda: state.tp,
    graph_capture=_graph_capture,
    initialize_model_parallel=_initialize_0_5 if OLD else _initialize_1_0,
)
_module(
    "sglang.srt.distributed.communication_op",
    tensor_model_parallel_all_reduce=_tp_all_reduce,
    tensor_model_parallel_fused_allreduce_rmsnorm=_tp_fused,
)
for _name in ("flashinfer", "flashinfer.comm", "flashinfer.comm.mnnvl"):
    sys.modules[_name] = fake_flashinfer_comm


def _eager_and_captured(run, problem, stream=None):
    """A CPU has no graphs, so each call is made twice: as it is, and as a capture makes it."""

    def call():
        x = problem.x.clone()
        with run.capture() as given:
            assert given == stream
            state.in_graph = True
            try:
                captured = run()
            finally:
                state.in_graph = False
        problem.x.copy_(x)
        eager = run()
        torch.testing.assert_close(captured, eager)
        return eager

    return Run(call, detail=run.detail)


def sglang_sum(problem):
    return _eager_and_captured(sglang.allreduce(problem), problem)


def disabled_sum(problem):
    os.environ["SGLANG_SKIP_P2P_CHECK"] = "1"
    return all_reduce(communicator(Disabled, problem), problem)


def aiter_sum(problem):
    return _eager_and_captured(aiter.allreduce(problem), problem)


def flashinfer_sum(problem):
    return flashinfer_comm.allreduce(problem)


def sglang_fused(problem):
    return _eager_and_captured(sglang.allreduce_rmsnorm(problem), problem, "SGLang's stream")


def sglang_split(problem):
    return _eager_and_captured(sglang.split(problem), problem, "SGLang's stream")


def aiter_fused(problem):
    return _eager_and_captured(aiter.allreduce_rmsnorm(problem), problem)


def flashinfer_fused(problem):
    return flashinfer_comm.allreduce_rmsnorm(problem)
