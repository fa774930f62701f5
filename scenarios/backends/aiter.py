"""AMD's aiter. Its class is called directly: the wrappers round it fall back without a word."""

from collections.abc import Iterator

from sweeper import Run
from sweeper.scenarios.communication.custom_allreduce import (
    communicator,
    require_aiter_fusion,
    run_of,
)
from sweeper.scenarios.communication.problems import CollectiveProblem, NormProblem

ONE_STAGE_BYTES = 1_835_008  # over all ranks: where aiter's own caller changes kernels


def allreduce(problem: CollectiveProblem) -> Iterator[Run]:
    from aiter.dist.device_communicators.custom_all_reduce import CustomAllreduce

    with communicator(CustomAllreduce, problem) as comm:
        yield run_of(lambda: comm.custom_all_reduce(problem.x), comm, problem, "CustomAllreduce")


def allreduce_rmsnorm(problem: NormProblem) -> Iterator[Run]:
    from aiter.dist.device_communicators.custom_all_reduce import CustomAllreduce

    require_aiter_fusion(problem)
    one_stage = problem.x.nbytes * problem.group.size() <= ONE_STAGE_BYTES
    inputs = (problem.x, problem.residual, problem.weight, problem.eps)
    with communicator(CustomAllreduce, problem) as comm:
        yield run_of(
            lambda: comm.custom_fused_ar_rms(*inputs, use_1stage=one_stage),
            comm,
            problem,
            f"use_1stage={one_stage}",
        )
