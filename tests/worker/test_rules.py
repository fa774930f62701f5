"""The worker's pure rules: when to stop, how to be cold, and what counts as right."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from sweeper import Expected, Work
from sweeper.plan.plan import Timing
from sweeper.worker.check import full_precision, judge
from sweeper.worker.cold import Rotation, rotation
from sweeper.worker.failure import PointFailed
from sweeper.worker.inputs import checksum
from sweeper.worker.memory import cache_size
from sweeper.worker.sampling import is_done, shortfall
from sweeper.worker.timers import rest_for

RULE = Timing(precision=0.01, min_samples=10, max_time=1)
STEADY, NOISY = [100.0] * 20, [100.0, 150.0] * 10


@pytest.mark.parametrize(
    ("samples", "seconds", "done"),
    [
        ([STEADY, STEADY], 0.1, True),
        ([STEADY[:9], STEADY[:9]], 0.1, False),  # too few
        ([STEADY, NOISY], 1.9, False),  # they stop together, and each has a second
        ([STEADY, NOISY], 2.0, True),
        ([NOISY[:2]], 50, False),  # never under three
        ([NOISY[:3]], 50, True),
    ],
)
def test_the_stopping_rule(samples, seconds, done):
    assert is_done(samples, seconds, RULE) is done


def test_a_fixed_count_takes_the_rules_place():
    fixed = replace(RULE, samples=20)
    assert not is_done([STEADY[:19]], 99, fixed)
    assert is_done([NOISY], 0, fixed)
    assert shortfall(NOISY, fixed) is None


def test_a_first_try_gives_up_on_precision_but_not_on_its_samples():
    quick = replace(RULE, enough_time=0.03)
    assert is_done([NOISY], 0.03, quick)
    assert not is_done([NOISY[:9]], 0.5, quick)


def test_a_row_short_of_its_precision_says_so():
    assert shortfall(STEADY, RULE) is None
    assert "within 20.0%" in shortfall(NOISY, RULE)
    assert "only 3 samples" in shortfall(STEADY[:3], RULE)


@pytest.mark.parametrize(
    ("touched", "iterations", "expected"),
    [
        (500, None, Rotation(1)),
        (120, None, Rotation(5)),
        (1, None, Rotation(32, evict_bytes=500)),
        (120, 100, Rotation(5)),
        (120, 16, Rotation(8)),
        (120, 3, Rotation(3, evict_bytes=500)),
    ],
)
def test_cold_reads_five_caches_between_two_uses(touched, iterations, expected):
    assert rotation(touched, 100, iterations) == expected


def test_a_window_over_a_large_cache_evicts_and_does_not_fill_the_memory_with_copies():
    assert rotation(20, 100, None, footprint=20) == Rotation(25)
    assert rotation(20, 100, None, footprint=4000) == Rotation(4, evict_bytes=500)
    assert rotation(20, 100, None, footprint=10**6) == Rotation(1, evict_bytes=500)


def test_only_matrix_work_on_a_gpu_rests():
    gpu, cpu = SimpleNamespace(on_gpu=True), SimpleNamespace(on_gpu=False)
    prefill, decode = Work(flops=900, bytes=1), Work(flops=8, bytes=1)
    assert rest_for(prefill, gpu) > 0
    assert rest_for(decode, gpu) == rest_for(Work(), gpu) == rest_for(prefill, cpu) == 0


def test_one_bad_row_among_many_decides_whatever_the_scale():
    right = 0.02 * torch.randn(4096, 64, generator=torch.Generator().manual_seed(0))
    output = right.bfloat16()
    assert judge(output, [Expected(right)], torch.bfloat16, None).rel_error < 0.005
    output[7] = 0
    with pytest.raises(PointFailed, match="off by 1 ") as caught:
        judge(output, [Expected(right)], torch.bfloat16, None)
    assert caught.value.failure.errors.cosine > 0.999


def test_rows_outside_the_sample_must_still_be_finite():
    output = torch.ones(8, 4)
    sample = [Expected(torch.ones(2, 4), shape=(8, 4), index=([0, 7],))]
    assert judge(output, sample, torch.float32, None).checked_fraction == 0.25
    output[3, 1] = torch.nan
    with pytest.raises(PointFailed, match="NaN"):
        judge(output, sample, torch.float32, None)


def test_an_exact_result_may_not_be_off_in_one_element():
    right = torch.full((2**16,), 100, dtype=torch.float16)
    output = right.clone()
    output[5] += 1
    with pytest.raises(PointFailed, match="must be exact"):
        judge(output, [Expected(right, exact=True)], torch.float16, None)


@pytest.mark.parametrize("rows", [4, 512], ids=["copied", "summed"])
def test_the_checksum_sees_values_that_only_change_places(rows):
    tensor = torch.randn(rows, 2048)
    before = checksum(tensor)
    tensor[[0, 1]] = tensor[[1, 0]]
    assert not torch.equal(checksum(tensor), before)
    tensor[[0, 1]] = tensor[[1, 0]]
    assert torch.equal(checksum(tensor), before)


def test_the_reference_runs_without_tf32_and_the_backend_keeps_it():
    matmul = torch.backends.cuda.matmul
    torch.set_float32_matmul_precision("high")
    try:
        with full_precision():
            assert matmul.fp32_precision == "ieee"
        assert matmul.fp32_precision == "tf32"
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(("name", "mib"), [("gfx942:sramecc+:xnack-", 288), ("NVIDIA H100", 4)])
def test_the_cache_of_an_mi300_is_more_than_the_l2_that_it_reports(monkeypatch, name, mib):
    gpu = SimpleNamespace(gcnArchName=name, L2_cache_size=4 * 2**20)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: gpu)
    assert cache_size(SimpleNamespace(on_gpu=True, device=None)) == mib * 2**20
