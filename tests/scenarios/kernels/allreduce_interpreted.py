"""Run the all-reduce kernels in Triton's interpreter: each rank a process, on real shared memory.

The interpreter's atomics are the processor's, so the barrier really is raced. Prints, as JSON, what
each rank saw. test_allreduce.py runs it with TRITON_INTERPRET=1.
"""

import hashlib
import json
import multiprocessing
import sys
import time

import torch

from sweeper.scenarios.kernels.allreduce import plan_allreduce
from sweeper.scenarios.kernels.allreduce_rmsnorm import plan_allreduce_rmsnorm
from sweeper.scenarios.kernels.symm_workspace import Workspace, size_of

PROGRAMS = 2
# Grids of one program and of two follow each other on one workspace. A last tile is cut short.
CASES = [
    ("sum", torch.float16, (5,)),
    ("sum", torch.float32, (5000,)),
    ("norm", torch.float16, (1, 100)),
    ("sum", torch.bfloat16, (4097,)),
    ("norm", torch.bfloat16, (3, 72)),
    ("norm", torch.float32, (2, 64)),
]


def draw(seed, shape, dtype):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def error(out, expected):
    return ((out.double() - expected).norm(dim=-1) / expected.norm(dim=-1)).max().item()


def run_rank(rank, memory, results):
    workspace, ranks, seen = Workspace.over(memory, rank, PROGRAMS), len(memory), []
    for case, (kind, dtype, shape) in enumerate(CASES):
        x, residual = torch.empty(shape, dtype=dtype), draw(rank, shape, dtype)
        weight = draw(99, shape[-1:], dtype)
        if kind == "sum":
            run = plan_allreduce(x, workspace)
        else:
            run = plan_allreduce_rmsnorm(x, residual, weight, 0.5, workspace)
        for call in range(2):
            inputs = [draw(1000 * case + 100 * call + r, shape, dtype) for r in range(ranks)]
            x.copy_(inputs[rank])
            if rank == (case + call) % ranks:
                time.sleep(0.03)  # the others must wait for this one
            out, expected = run(), torch.stack(inputs).double().sum(0)
            if kind == "sum":
                bits = hashlib.sha256(out.view(torch.uint8).numpy()).hexdigest()
                seen.append({"dtype": str(dtype), "error": error(out, expected), "bits": bits})
            else:
                expected += residual
                normed = expected / (expected.square().mean(-1, keepdim=True) + 0.5).sqrt() * weight
                worst = max(error(out[0], normed), error(out[1], expected))
                seen.append({"dtype": str(dtype), "error": worst, "bits": None})
    results.put(seen)


def run_ranks(ranks):
    context = multiprocessing.get_context("fork")
    size = size_of(20000, ranks, PROGRAMS)
    memory = [torch.zeros(size, dtype=torch.uint8).share_memory_() for _ in range(ranks)]
    results = context.Queue()
    for rank in range(ranks):
        context.Process(target=run_rank, args=(rank, memory, results), daemon=True).start()
    return [results.get(timeout=120) for _ in range(ranks)]


if __name__ == "__main__":
    torch.set_num_threads(1)  # threads do not survive a fork
    print(json.dumps({ranks: run_ranks(int(ranks)) for ranks in sys.argv[1:]}))
