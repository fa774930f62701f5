"""The attention kernels compile for NVIDIA and AMD, and fit in shared memory there."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

pytest.importorskip("triton")

from tests.scenarios.kernels.attention_targets import compile_for
from tests.scenarios.kernels.attention_trials import Heads


@pytest.fixture(scope="module")
def compiler():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize(
    ("target", "kernel", "heads", "module"),
    [
        ("sm90", "decode", Heads(71, 1, 64, torch.float16), "decode_hopper"),
        ("sm90", "paged_decode", Heads(28, 4, 128), "decode_hopper"),
        ("sm90", "paged_decode", Heads(8, 2, 32), "decode"),
        ("sm90", "prefill", Heads(4, 4, 96, torch.float16), "prefill_hopper"),
        ("sm90", "paged_prefill", Heads(28, 4, 128), "prefill_hopper"),
        ("sm90", "prefill", Heads(16, 8, 256), "prefill"),
        ("sm89", "prefill", Heads(32, 8, 128), "prefill"),
        ("gfx942", "decode", Heads(71, 1, 64), "decode"),
        ("gfx942", "paged_decode", Heads(16, 8, 256, torch.float16), "decode"),
        ("gfx942", "prefill", Heads(16, 8, 256), "prefill"),
        ("gfx942", "paged_prefill", Heads(28, 4, 128), "prefill"),
    ],
    ids=str,
)
def test_compiles_within_shared_memory(compiler, target, kernel, heads, module):
    chosen, needed, available = compiler.submit(compile_for, target, kernel, heads).result()
    assert chosen == module
    assert 0 < needed <= available
