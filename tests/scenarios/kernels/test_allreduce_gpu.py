"""Our all-reduce kernels under true concurrency."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu
pytest.importorskip("triton")


@pytest.fixture(scope="module")
def wrong(pytestconfig):
    path = os.pathsep.join([str(pytestconfig.rootpath), *sys.path])
    finished = subprocess.run(
        [sys.executable, Path(__file__).with_name("allreduce_streams.py")],
        # Streams that shared one of the default eight queues would wait for each other for ever.
        env={**os.environ, "CUDA_DEVICE_MAX_CONNECTIONS": "32", "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


@pytest.mark.parametrize("ranks", [2, 6, 8])
def test_thousands_of_replays_with_changing_data_are_all_right(wrong, ranks):
    assert wrong[f"{ranks} ranks"] == 0
    if not wrong["one buffer"]:  # a control that must go wrong, and does on an idle GPU
        pytest.skip("inconclusive: the streams raced too loosely to expose a single staging buffer")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_every_rank_gets_the_bits_of_a_sum_in_fp32(wrong, dtype):
    assert wrong[dtype] == 0
