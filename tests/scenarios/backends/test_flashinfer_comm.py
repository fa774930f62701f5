"""What the adapter asks of FlashInfer. Its results are checked in test_custom_allreduces.py."""

import sys
from types import SimpleNamespace

import pytest
import torch

from sweeper import Unsupported
from sweeper.scenarios.backends import flashinfer_comm
from sweeper.scenarios.communication.problems import NormProblem
from tests.planning import plan
from tests.scenarios.backends import fake_flashinfer_comm as fake


class Group:
    def __init__(self, ranks):
        self.size, self.rank = lambda: ranks, lambda: 0


PAIR = Group(2)


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    for name in ("flashinfer", "flashinfer.comm", "flashinfer.comm.mnnvl"):
        monkeypatch.setitem(sys.modules, name, fake)
    monkeypatch.setattr(fake, "machine", SimpleNamespace(links="switch", workspaces=[]))
    monkeypatch.setattr(flashinfer_comm, "_built", {})
    return fake.machine


def prepare(tokens=1, hidden=512, group=PAIR, max_bytes=0, **options):
    x = torch.zeros(tokens, hidden, dtype=torch.bfloat16)
    problem = NormProblem(x, group, group, max_bytes, x, x[0], 1e-6, same_residual=True)
    return flashinfer_comm.allreduce_rmsnorm(problem, **options)


def test_a_job_has_one_workspace_and_only_a_larger_job_adds_another(machine):
    for tokens, hidden in [(1, 512), (64, 512), (3, 1024), (32, 1024)]:
        prepare(tokens, hidden, max_bytes=64 << 10)()
    prepare(2, max_bytes=2 << 10)()
    assert [workspace.elements for workspace in machine.workspaces] == [32 << 10]
    prepare(65, max_bytes=1 << 20)()
    assert [workspace.elements for workspace in machine.workspaces] == [32 << 10, 512 << 10]


def test_the_defaults_are_the_engines_and_options_change_them(machine):
    prepare()()
    prepare(backend="trtllm", launch_with_pdl=False, fp32_acc=False)()
    seen = [(one.backend, one.calls[0].pdl, one.calls[0].fp32) for one in machine.workspaces]
    assert seen == [("mnnvl", True, True), ("trtllm", False, False)]


@pytest.mark.parametrize("links", ["bridge", "pcie"])
def test_without_multicast_auto_takes_trtllm_and_mnnvl_declines(machine, links):
    machine.links = links
    assert [prepare().detail, prepare().detail] == ["trtllm", "trtllm"]
    assert len(machine.workspaces) == 1
    with pytest.raises(Unsupported, match="mnnvl needs multicast"):
        prepare(backend="mnnvl")


def test_an_unknown_backend_is_declined_with_the_choices():
    with pytest.raises(Unsupported, match="one of auto, trtllm, mnnvl, not 'nccl'"):
        prepare(backend="nccl")


@pytest.mark.parametrize(
    ("tokens", "hidden", "oneshot"), [(8, 512, True), (2048, 512, False), (16, 65536, True)]
)
def test_sixteen_ranks_are_told_which_kernel_to_use(machine, tokens, hidden, oneshot):
    prepare(tokens, hidden, Group(16), backend="trtllm")()
    assert machine.workspaces[0].calls[0].oneshot is oneshot


@pytest.mark.parametrize("scenario", ["allreduce", "allreduce_rmsnorm"])
def test_it_is_raced_by_default_under_an_id_that_has_no_options(scenario):
    (job,) = plan(f"scenario={scenario} device=cuda").jobs
    assert {backend.name: backend.options for backend in job.backends}["flashinfer"] == {}
