"""GPUs with no native peer atomics are declined before a barrier can hang on them."""

from types import SimpleNamespace

import pytest
import torch

from sweeper import Unsupported
from sweeper.scenarios.backends import symm_mem
from sweeper.scenarios.kernels import NotSupported, peer_atomics

PCIE = "needs native peer atomics, and GPU 0 has none on GPU 2's memory"


@pytest.fixture(autouse=True)
def bridged_pairs(monkeypatch):
    """A driver of four GPUs, on which NVLink joins 0 with 1 and 2 with 3, and PCIe the rest."""

    def device(handle, ordinal):
        handle.contents.value = 10 + ordinal
        return 0 if ordinal < 4 else 101

    def attribute(value, which, source, target):
        assert which == 3 and source.value != target.value and source.value >= 10
        value.contents.value = source.value // 2 == target.value // 2
        return 0

    driver = SimpleNamespace(cuDeviceGet=device, cuDeviceGetP2PAttribute=attribute)
    ctypes = SimpleNamespace(**vars(peer_atomics.ctypes) | {"CDLL": lambda _: driver})
    monkeypatch.setattr(peer_atomics, "ctypes", ctypes)
    monkeypatch.setattr(torch.version, "hip", None)


@pytest.mark.parametrize(
    ("gpus", "reason"), [([0, 1], None), ([3, 2], None), ([0, 0, 0], None), ([0, 1, 2, 3], PCIE)]
)
def test_every_pair_of_distinct_gpus_must_have_them(gpus, reason):
    assert peer_atomics.why_no_atomics(gpus) == reason


def test_an_error_of_the_driver_is_not_taken_for_an_answer():
    with pytest.raises(RuntimeError, match="CUDA error 101"):
        peer_atomics.why_no_atomics([0, 4])


def test_our_workspace_declines(monkeypatch):
    workspaces = pytest.importorskip("sweeper.scenarios.kernels.symm_workspace")
    monkeypatch.setattr(workspaces, "_gather_gpus", lambda *_: [[0, 2], [132, 132]])
    group = SimpleNamespace(size=lambda: 2, rank=lambda: 0)
    with pytest.raises(NotSupported, match=PCIE):
        workspaces.Workspace.create(group, 1024, torch.device("cuda", 0))


def test_torchs_kernels_decline(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    problem = SimpleNamespace(x=torch.zeros(8), group=SimpleNamespace(size=lambda: 4))
    with pytest.raises(Unsupported, match=PCIE):
        symm_mem.two_shot(problem)
