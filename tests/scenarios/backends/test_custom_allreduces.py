"""The adapters for SGLang, aiter and FlashInfer, swept on two ranks over fakes of the libraries."""

from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from sweeper import Unsupported
from sweeper.scenarios.communication.custom_allreduce import communicator, require_aiter_fusion

FAKES = Path(__file__).with_name("fake_allreduces.py")
LARGEST = 9 << 20  # more than SGLang's default max_size


def sweep(cli, functions, *words):
    events = cli.cwd / f"events{cli.sweeps}.txt"
    backends = ",".join(f"{FAKES}:{function}" for function in functions)
    finished = cli.sweep(*words, f"backends=[{backends}]", env={"FAKE_EVENTS": str(events)})
    assert finished.returncode == 0, finished.text
    rows = finished.rows
    rows["backend"] = rows.backend.str.removeprefix("fake_allreduces:")
    return SimpleNamespace(rows=rows, events=events.read_text().splitlines())


@pytest.fixture(scope="module")
def sums(module_cli):
    backends = ["sglang_sum", "sglang_disabled", "aiter_sum"]
    return sweep(module_cli, backends, "scenario=allreduce", f"size=[24,1024,{LARGEST}]")


@pytest.fixture(scope="module")
def norms(module_cli):
    backends = ["sglang_fused", "sglang_split", "aiter_fused", "flashinfer_fused"]
    shapes = (
        "[{tokens:[1,3,65],hidden:512},{tokens:4,hidden:100},{tokens:5,hidden:512,residual:self}]"
    )
    return sweep(module_cli, backends, "scenario=allreduce_rmsnorm", f"shapes={shapes}", "eps=0.5")


@pytest.mark.parametrize(
    ("backend", "size", "reason"),
    [
        ("sglang_sum", 1024, None),
        ("sglang_sum", LARGEST, None),
        ("sglang_sum", 24, "multiple of 16 bytes"),
        ("sglang_disabled", 1024, "disabled itself"),
        ("aiter_sum", 1024, None),
        ("aiter_sum", LARGEST, f"returned None for {LARGEST} bytes"),
    ],
)
def test_a_sum_is_right_or_declined_with_the_reason(sums, backend, size, reason):
    row = sums.rows.set_index(["backend", "size_bytes"]).loc[backend, size]
    assert row.status == ("unsupported" if reason else "ok")
    assert not reason or reason in row.reason


@pytest.mark.parametrize(
    ("backend", "declined"),
    [
        ("sglang_fused", {1: "returned None", 65: "returned None", 4: "multiple of 8"}),
        ("sglang_split", {}),
        ("aiter_fused", {65: "returned None", 4: "multiple of 8"}),
        ("flashinfer_fused", {4: "multiple of 16 bytes", 5: "same residual"}),
    ],
)
def test_a_fused_norm_is_right_or_declined_with_the_reason(norms, backend, declined):
    rows = norms.rows[norms.rows.backend == backend].set_index("tokens")
    assert set(rows.index[rows.status == "ok"]) == {1, 3, 4, 5, 65} - set(declined)
    for tokens, reason in declined.items():
        assert rows.status[tokens] == "unsupported"
        assert reason in rows.reason[tokens]


def test_the_row_says_which_all_reduce_sglang_chose(norms):
    rows = norms.rows[norms.rows.backend == "sglang_split"].set_index("tokens")
    assert rows.backend_detail[3] == "Aiter"
    assert rows.backend_detail[65] == "not its custom all-reduce"


def test_communicators_are_sized_for_the_largest_message(sums):
    assert {event.split()[2] for event in sums.events if "open" in event} == {str(LARGEST)}


def test_all_that_is_opened_is_closed_while_the_group_lives(sums, norms):
    words = [event.split() for event in sums.events + norms.events]
    opened, closed = (Counter(w[1] for w in words if w[0] == verb) for verb in ("open", "close"))
    assert set(opened) == {"SGLang", "Disabled", "Aiter", "workspace"}
    assert opened == closed


def problem_on(ranks):
    group = SimpleNamespace(size=lambda: ranks)
    return SimpleNamespace(x=torch.zeros(1, 512), group=group, cpu_group="gloo", max_bytes=0)


def test_copies_of_a_problem_share_one_communicator():
    class Comm:
        disabled, closes = False, 0

        def __init__(self, group, device, max_size):
            assert group == "gloo"

        def close(self):
            self.closes += 1

    with communicator(Comm, problem_on(2)) as first:
        with communicator(Comm, problem_on(2)) as second:
            assert second is first
        assert first.closes == 0
    assert first.closes == 1


def test_groups_that_the_libraries_cannot_serve_are_declined_before_they_are_called(monkeypatch):
    with pytest.raises(Unsupported, match="2, 4, 6 or 8 ranks, not 3"):
        communicator(None, problem_on(3)).__enter__()
    with pytest.raises(Unsupported, match="2, 4 or 8 ranks, not 6"):
        require_aiter_fusion(problem_on(6))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(Unsupported, match="one node"):
        communicator(None, problem_on(4)).__enter__()
