"""What the backends that read their peers' memory need of the machine, and how they share it."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import permutations
from typing import Any, TypeVar

import torch

from sweeper import Unsupported
from sweeper.scenarios.communication.problems import CollectiveProblem

T = TypeVar("T")

_open: dict[Hashable, tuple[Any, ExitStack]] = {}
_users: Counter[Hashable] = Counter()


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


@contextmanager
def shared(make: Callable[..., AbstractContextManager[T]], *arguments: Hashable) -> Iterator[T]:
    """Enter `make(*arguments)` once for all who hold it at a time, and leave it after the last.

    Cold timing prepares a backend for up to 32 copies of the inputs, which need one communicator.
    """
    key = (make, arguments)
    if key not in _open:
        stack = ExitStack()
        _open[key] = (stack.enter_context(make(*arguments)), stack)
    _users[key] += 1
    try:
        yield _open[key][0]
    finally:
        _users[key] -= 1
        if not _users[key]:
            del _users[key]
            _open.pop(key)[1].close()
