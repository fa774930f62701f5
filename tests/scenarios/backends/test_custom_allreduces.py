"""The adapters for SGLang, aiter and FlashInfer, swept on two ranks over fakes of the libraries."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from sweeper import Unsupported
from sweeper.scenarios.communication import custom_allreduce
from sweeper.scenarios.communication.custom_allreduce import communicator, require_aiter_fusion

FAKES = Path(__file__).with_name("fake_allreduces.py")
LARGEST = 9 << 20  # more than SGLang's default max_size


def sweep(cli, sglang, functions, *words):
    events = cli.cwd / f"events{cli.sweeps}.txt"
    backends = ",".join(f"{FAKES}:{function}" for function in functions)
    env = {"FAKE_EVENTS": str(events), "FAKE_SGLANG": sglang}
    finished = cli.sweep(*words, f"backends=[{backends}]", env=env)
    assert finished.returncode == 0, finished.text
    rows = finished.rows
    rows["backend"] = rows.backend.str.removeprefix("fake_allreduces:")
    return SimpleNamespace(rows=rows, events=events.read_text().splitlines())


@pytest.fixture(scope="module")
def sums(module_cli):
    backends = ["sglang_sum", "disabled_sum", "aiter_sum", "flashinfer_sum"]
    sizes = f"size=[24,1024,4096,{LARGEST}]"
    return sweep(module_cli, "1.0", backends, "scenario=allreduce", sizes)


@pytest.fixture(scope="module")
def norms(module_cli):
    backends = ["sglang_fused", "sglang_split", "aiter_fused", "flashinfer_fused"]
    shapes = (
        "[{tokens:[1,3,65],hidden:512},{tokens:4,hidden:100},{tokens:5,hidden:512,residual:self}]"
    )
    words = ["scenario=allreduce_rmsnorm", f"shapes={shapes}", "eps=0.5"]
    return sweep(module_cli, "1.0 rocm", backends, *words)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "size", "reason"),
    [
        ("sglang_sum", 1024, None),
        ("sglang_sum", 4096, "CustomAllReduceV2 declines 4096 bytes"),  # only inside a graph
        ("sglang_sum", LARGEST, f"CustomAllReduceV2 declines {LARGEST} bytes"),
        ("sglang_sum", 24, "multiple of 16 bytes"),
        ("disabled_sum", 1024, "disabled itself"),
        ("aiter_sum", 1024, None),
        ("aiter_sum", LARGEST, f"declines {LARGEST} bytes"),
        ("flashinfer_sum", 1024, None),
        ("flashinfer_sum", LARGEST, None),
        ("flashinfer_sum", 24, "multiple of 256 elements"),
    ],
)
def test_a_sum_is_right_or_declined_with_the_reason(sums, backend, size, reason):
    row = sums.rows.set_index(["backend", "size_bytes"]).loc[backend, size]
    assert row.status == ("unsupported" if reason else "ok")
    assert not reason or reason in row.reason


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "declined"),
    [
        ("sglang_fused", {65: "returned None", 4: "multiple of 8"}),
        ("sglang_split", {}),
        ("aiter_fused", {65: "declines", 4: "multiple of 8"}),
        ("flashinfer_fused", {4: "multiple of 16 bytes", 5: "same residual"}),
    ],
)
def test_a_fused_norm_is_right_or_declined_with_the_reason(norms, backend, declined):
    rows = norms.rows[norms.rows.backend == backend].set_index("tokens")
    assert set(rows.index[rows.status == "ok"]) == {1, 3, 4, 5, 65} - set(declined)
    for tokens, reason in declined.items():
        assert rows.status[tokens] == "unsupported"
        assert reason in rows.reason[tokens]


@pytest.mark.slow
def test_the_row_says_which_kernels_the_library_chose(sums, norms):
    details = sums.rows[sums.rows.size_bytes == 1024].set_index("backend").backend_detail
    assert (details["sglang_sum"], details["flashinfer_sum"]) == ("CustomAllReduceV2", "mnnvl")
    rows = norms.rows[norms.rows.backend == "sglang_split"].set_index("tokens")
    assert rows.backend_detail[3] == "Aiter"
    assert rows.backend_detail[65] == "not its custom all-reduce"


@pytest.mark.slow
def test_groups_and_communicators_are_built_once_for_the_largest_message(sums, norms):
    names = ["Aiter", "CustomAllReduceV2", "Disabled"]
    assert sorted(sums.events) == [f"open {name} {LARGEST}" for name in names]
    assert sorted(norms.events) == [f"open Aiter {1 << 30}", f"open Aiter {8 << 20}", "open groups"]


@pytest.mark.slow
@pytest.mark.parametrize("sglang", ["0.5", "1.0 rocm"])
def test_where_sglang_does_not_choose_v2_its_older_class_runs(cli, sglang):
    rows = sweep(cli, sglang, ["sglang_sum"], "scenario=allreduce", f"size={LARGEST}").rows
    assert list(zip(rows.status, rows.backend_detail, strict=True)) == [("ok", "CustomAllreduce")]


@pytest.mark.slow
def test_on_nvidia_sglang_has_no_fused_op_of_its_own(cli):
    words = ["scenario=allreduce_rmsnorm", "shapes=[{tokens:1,hidden:512}]"]
    rows = sweep(cli, "0.5", ["sglang_fused", "sglang_split"], *words).rows.set_index("backend")
    assert dict(rows.status) == {"sglang_fused": "unsupported", "sglang_split": "ok"}
    assert "FlashInfer" in rows.reason["sglang_fused"]


def problem_on(ranks, max_bytes=0):
    group = SimpleNamespace(size=lambda: ranks)
    x = torch.zeros(1, 512)
    return SimpleNamespace(x=x, group=group, cpu_group="gloo", max_bytes=max_bytes)


def test_only_a_job_of_larger_messages_gets_another_communicator(monkeypatch):
    class Comm:
        disabled = False

        def __init__(self, group, device, max_size):
            self.max_size = max_size

    monkeypatch.setattr(custom_allreduce, "_built", {})
    made = [communicator(Comm, problem_on(2, mib << 20)) for mib in (16, 1, 32, 16)]
    assert [comm.max_size >> 20 for comm in made] == [16, 16, 32, 32]
    assert made[0] is made[1] and made[2] is made[3]


def test_groups_that_the_libraries_cannot_serve_are_declined_before_they_are_called(monkeypatch):
    with pytest.raises(Unsupported, match="2, 4 or 8 ranks, not 6"):
        require_aiter_fusion(problem_on(6))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(Unsupported, match="one node"):
        communicator(None, problem_on(4))
