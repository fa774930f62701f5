"""AMD's aiter. Its class is called directly: the wrappers round it fall back without a word."""

from sweeper import Run
from sweeper.scenarios.communication.custom_allreduce import (
    WORLD_SIZES,
    all_reduce,
    communicator,
    require_aiter_fusion,
    require_world_size,
    run_of,
)
from sweeper.scenarios.communication.problems import CollectiveProblem, NormProblem

ONE_STAGE_BYTES = 1_835_008  # over all ranks: where aiter's own caller changes kernels


def allreduce(problem: CollectiveProblem) -> Run:
    from aiter.dist.device_communicators.custom_all_reduce import CustomAllreduce

    require_world_size(problem, WORLD_SIZES)
    return all_reduce(communicator(CustomAllreduce, problem), problem)


def allreduce_rmsnorm(problem: NormProblem) -> Run:
    from aiter.dist.device_communicators.custom_all_reduce import CustomAllreduce

    require_aiter_fusion(problem)
    one_stage = problem.x.nbytes * problem.group.size() <= ONE_STAGE_BYTES
    inputs = (problem.x, problem.residual, problem.weight, problem.eps)
    comm = communicator(CustomAllreduce, problem)
    return run_of(
        lambda: comm.custom_fused_ar_rms(*inputs, use_1stage=one_stage),
        comm,
        problem,
        f"use_1stage={one_stage}",
    )
