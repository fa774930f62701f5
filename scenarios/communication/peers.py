"""What the backends that read their peers' memory need of the machine."""

import os
from itertools import permutations

import torch

from sweeper import Unsupported
from sweeper.scenarios.communication.problems import CollectiveProblem


def require_peer_access(problem: CollectiveProblem, may_share_gpu: bool = False) -> None:
    """Decline unless every rank can reach the others' memory. All ranks come to the same answer."""
    ranks = problem.group.size()
    if int(os.environ.get("LOCAL_WORLD_SIZE", ranks)) < ranks:
        raise Unsupported("needs all ranks on one node")
    if not problem.x.is_cuda:
        return
    gpus = min(ranks, torch.cuda.device_count())
    if gpus < ranks and not may_share_gpu:
        raise Unsupported("needs a GPU for each rank")
    for one, other in permutations(range(gpus), 2):
        if not torch.cuda.can_device_access_peer(one, other):
            raise Unsupported(f"GPU {one} has no peer access to GPU {other}")
