"""The one-launch append stores the bits that torch's does, in the interpreter and on a GPU."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import patch

import pytest
import torch

from sweeper.scenarios.attention import paging
from sweeper.scenarios.backends import appending
from tests.scenarios.attention.support import case

pytest.importorskip("triton")

SHAPES = {
    "paged_decode": {"heads": (6, 6, 192, 128)},  # K takes two blocks, and V less than one
    "mla_decode": {"heads": (2, 1, 576, 512), "q_len": 3},
}


def compare(device):
    for name, given in SHAPES.items():
        given = given | {"kv_lens": [3, 17, 32], "page_size": 16, "kv_dtype": "fp8"}
        ours, torchs = (case(name, device, **given).problem for _ in range(2))
        for problem in (ours, torchs):
            for new, _ in paging.appends(problem).values():
                new[..., 0], new[..., -1] = 1000, -1000  # beyond fp8, once scaled
        with patch.object(appending, "capability", return_value=(9, 0)):
            append = appending.stock_appender(ours)
        with patch.object(torch.Tensor, "index_copy_", side_effect=AssertionError("torch's ran")):
            append()
        paging.appender(torchs)()
        assert all(a.float().equal(b.float()) for a, b in zip(ours.kv, torchs.kv, strict=True))


def test_in_the_interpreter(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(compare, "cpu").result()


@pytest.mark.gpu
def test_on_a_gpu():
    if appending.capability(torch.empty(0, device="cuda")) < (8, 9):
        pytest.skip("needs a GPU with e4m3")
    compare("cuda")
