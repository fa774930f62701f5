import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from sweeper.scenarios.attention import gradients
from sweeper.scenarios.attention.chunks import chunks
from sweeper.scenarios.backends import sdpa
from sweeper.worker.check import judge
from tests.conftest import ROOT
from tests.entries import backends
from tests.scenarios.attention.support import case, random_case, shape_of, textbook_output

FAULTY = Path(__file__).with_name("faulty_gradients.py")
FAULTS = {
    "no_delta": "dq is off",
    "dq_loses_a_key": "dq is off",
    "dq_loses_a_block": "dq is off",
    "dk_loses_a_query": "dk is off",
    "k_detached": "dk is off",
    "dv_of_one_head": "dv is off",
    "lse_clamped": "inputs: large scores",
    "stored": "dq is off",
    "destroys_lse": "dq is off",
}


def written_out(fault):
    return {"name": fault, "prepare": f"{FAULTY}:written_out", "options": {"fault": fault}}


@pytest.mark.parametrize("seed", range(24))
def test_the_reference_is_autograds_and_a_sound_backend_meets_it(seed, monkeypatch):
    if seed % 2:  # in many blocks
        monkeypatch.setattr(gradients, "chunks", lambda n, width, at: chunks(n, width * 2**10, at))
    built = case("backward", **random_case("prefill", random.Random(seed)))
    p, declared = built.problem, built.scenario
    run = declared.drive(p, built.site, sdpa.dense)
    for input_set in [None, *declared.input_sets(built.site.shape)]:
        if input_set:
            input_set.fill(p, replace(built.site, draw=1))
        leaves = {name: getattr(p, name).double().requires_grad_() for name in "qkv"}
        right = torch.autograd.grad(textbook_output(replace(p, **leaves)), leaves.values(), p.d_out)
        expected = built.reference()
        assert [one.name for one in expected] == ["dq", "dk", "dv"]
        assert (
            judge([x.float() for x in right], expected, torch.float32, 1e-4).checked_fraction == 1
        )
        judge(run.checked(), expected, p.q.dtype, None, input_set.tolerance if input_set else 0)


def test_the_work_is_two_and_a_half_forward_passes():
    forward, backward = (case(n, q_len=9).scenario.work for n in ("prefill", "backward"))
    shape = shape_of("backward", q_len=9, batch=2)
    assert backward(shape).flops == 2.5 * forward(shape).flops
    assert backward(shape).bytes == 2 * forward(shape).bytes + 4 * 2 * 9 * 6


def test_the_timed_call_runs_no_forward_pass():
    built, calls = case("backward", q_len=9), []

    def prepare(problem):
        run = sdpa.dense(problem)
        return replace(run, call=lambda: calls.append(1) or run())

    run = built.scenario.drive(built.problem, built.site, prepare)
    calls.clear()
    judge(run(), built.reference(), torch.bfloat16, None)
    assert not calls


@pytest.mark.slow
def test_the_reference_does_not_hold_all_the_scores():
    """Those of 16k tokens would take 1 GiB."""
    script = """
from resource import RUSAGE_SELF, getrusage
from tests.scenarios.attention.support import case
built = case("backward", heads=(1, 1, 16), q_len=16384)
before = getrusage(RUSAGE_SELF).ru_maxrss
built.reference()
print(getrusage(RUSAGE_SELF).ru_maxrss - before)
"""
    kib = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert int(kib) < 2**18


@pytest.fixture(scope="module")
def rows(module_cli):
    others = ["written_out", "compiled", "without_grad", "into_a_buffer", "checked_apart"]
    listed = [{"name": name, "prepare": f"{FAULTY}:{name}"} for name in others]
    listed += [{"name": "sdpa"}, {"name": "sdpa_expanded"}, *map(written_out, [*FAULTS, "raises"])]
    model = ["model.q_heads=6", "model.kv_heads=2", "model.head_dim=40"]
    words = ["scenario=backward", *model, "batch=2", "q_len=301", backends(*listed)]
    return module_cli.sweep(*words).rows.set_index("backend")


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["sdpa", "sdpa_expanded", "written_out", "compiled"])
def test_sound_gradients_pass(rows, backend):
    assert (rows.status[backend], rows.checked_fraction[backend]) == ("ok", 1), rows.reason[backend]


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_wrong_and_its_gradient_is_named(rows, fault):
    assert rows.status[fault] == "wrong"
    assert FAULTS[fault] in rows.reason[fault]


@pytest.mark.slow
def test_no_gradient_is_unsupported_but_a_failing_one_is_an_error(rows):
    for backend in ("without_grad", "into_a_buffer"):
        assert rows.status[backend] == "unsupported"
        assert rows.reason[backend].startswith("autograd cannot differentiate it")
    assert rows.status["raises"] == "error" and "illegal instruction" in rows.reason["raises"]


@pytest.mark.slow
def test_a_backend_cannot_be_checked_on_another_call_than_is_timed(rows):
    assert rows.status["checked_apart"] == "error"
    assert "leave checked out" in rows.reason["checked_apart"]


def test_a_cap_with_no_derivative_is_wrong(cli):
    listed = [written_out(fault) | {"accepts": ["softcap"]} for fault in ("none", "no_cap")]
    words = ["scenario=backward", "tp=8", "batch=1", "q_len=33", "softcap=50", "inline=true"]
    assert cli.sweep(*words, backends(*listed)).statuses == {"none": {"ok"}, "no_cap": {"wrong"}}


@pytest.mark.gpu
def test_on_a_gpu_eagerly_and_in_a_graph(cli):
    sound = [{"name": name} for name in ("sdpa", "sdpa_flash", "flex", "triton")]
    faults = ["dq_loses_a_key", "dq_loses_a_block", "dk_loses_a_query"]
    words = ["scenario=backward", "tp=4", "batch=1", "q_len=4099", "mode=eager,graph", "l2=cold"]
    finished = cli.sweep(*words, backends(*sound, *map(written_out, faults)), device="cuda")
    expected = {"sdpa": {"ok"}, "sdpa_flash": {"ok"}, "flex": {"ok"}, "triton": {"unsupported"}}
    assert finished.statuses == expected | {fault: {"wrong"} for fault in faults}, finished.text
