"""Nsight Compute's counters for our kernel and the best peer, on published shapes that we lose."""

import shutil
import subprocess
import sys
from functools import partial

import torch

import sweeper

METRICS = [
    "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
    "sm__cycles_active.max",
    "sm__cycles_active.avg",
    "dram__bytes_read.sum",
]


def counters(_out):
    if not shutil.which("ncu"):
        print("Not measured: it needs Nsight Compute's ncu.")
        return
    options = ["--nvtx", "--clock-control=none", "--profile-from-start=off"]
    command = [sys.executable, "-m", __name__]
    subprocess.run(["ncu", *options, f"--metrics={','.join(METRICS)}", *command], check=True)


def losses():
    from sweeper.scenarios.backends import flash, sdpa

    fa3, fa4 = (partial(flash.dense, version=version) for version in (3, 4))
    cudnn = partial(sdpa.pinned, kernel="cudnn")
    served = sweeper.load("outputs/reference/h100-random-serving").query("batch == 283").iloc[0]
    lengths = {name: served[name].tolist() for name in ("q_lens", "kv_lens")}
    return [
        ("prefill", (64, 8, 128), {"batch": 1, "q_len": 4096}, partial(fa3, num_splits=1)),
        ("prefill", (16, 8, 256), {"batch": 2, "q_len": 4096}, fa3),
        ("prefill", (64, 8, 64), {"batch": 2, "q_len": 4096}, fa4),
        ("prefill", (2, 1, 256), {"batch": 87, "q_len": 21}, fa4),
        ("prefill", (16, 2, 128), {"batch": 1, "q_len": 393}, fa4),
        ("prefill", (24, 2, 128), {"batch": 11, "q_len": 25}, fa4),
        ("decode", (4, 4, 128), {"batch": 14, "context": 475}, cudnn),
        ("decode", (24, 2, 128), {"batch": 19, "context": 23}, cudnn),
        (
            "paged_prefill",
            (8, 1, 128),
            {"page_size": 16, **lengths},
            partial(flash.paged_prefill, version=3, num_splits=32),
        ),
    ]


def launch_each():
    from sweeper.scenarios.backends import triton_attention
    from tests.scenarios.attention.support import case

    for scenario, heads, given, peer in losses():
        problem = case(scenario, "cuda", heads=heads, **given).problem
        ours = getattr(triton_attention, scenario if scenario.startswith("paged") else "dense")
        for name, prepare in ("ours", ours), ("the peer", peer):
            run = prepare(problem)
            run()
            with torch.cuda.nvtx.range(f"{scenario} at {heads}: {name}"):
                torch.cuda.profiler.start()
                run()
                torch.cuda.profiler.stop()


if __name__ == "__main__":
    launch_each()
