"""Backends that exist to measure the runner."""

import os

import psutil
import torch

from sweeper import Run
from sweeper.scenarios.backends import sdpa, triton_attention


def watched(problem):
    """sdpa, which notes how much memory its worker holds."""
    return Run(sdpa.dense(problem).call, detail=str(psutil.Process().memory_info().rss))


def numbered(problem, number):
    """sdpa, with an option that changes nothing. It notes how much of the GPU's memory is taken."""
    return Run(sdpa.dense(problem).call, detail=str(torch.cuda.memory_allocated()))


def slowable(problem):
    """Ten launches of our kernel, or with SLOWED set eleven: the same point, 10% slower."""
    run = triton_attention.paged_decode(problem)
    launches = 11 if os.environ.get("SLOWED") else 10

    def call():
        for _ in range(launches):
            output = run()
        return output

    return call
