"""The attention kernels compile for NVIDIA and AMD, and fit in shared memory there.

`make test-tritons` runs this with the oldest and the newest Triton.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

pytest.importorskip("triton")

from tests.scenarios.kernels.attention_targets import compile_for
from tests.scenarios.kernels.attention_trials import Heads


@pytest.fixture(scope="module")
def compiler():
    spawn = multiprocessing.get_context("spawn")
    with pytest.MonkeyPatch.context() as patch, ProcessPoolExecutor(1, spawn) as pool:
        patch.setenv("TRITON_DEFAULT_FP_FUSION", "0")  # as Triton's default is to become
        pool.submit(int).result()  # starts the process
        patch.undo()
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
    compiled = compiler.submit(compile_for, target, kernel, heads).result()
    assert compiled.module == module
    assert 0 < compiled.shared_bytes <= compiled.room
    assert compiled.fused
