"""The CustomAllreduce class, which SGLang and aiter both inherit from vLLM.

It declines by staying `disabled` or by returning None. Inside its `capture()` a call that no graph
is capturing returns zeros, so that context is handed to the runner for the capture alone.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from sweeper import Run, Unsupported
from sweeper.scenarios.communication.peers import require_peer_access, shared
from sweeper.scenarios.communication.problems import CollectiveProblem, NormProblem

WORLD_SIZES = (2, 4, 6, 8)
# SGLang's table of captured calls has `max_size` bytes too, and a tiny one would overflow.
SMALLEST_BUFFER = 8 << 20


@contextmanager
def communicator(cls: Any, problem: CollectiveProblem) -> Iterator[Any]:
    """An instance over the gloo group, that takes `problem.x` and the job's largest message."""
    require_world_size(problem, WORLD_SIZES)
    require_peer_access(problem)
    if problem.x.nbytes % 16:
        raise Unsupported(f"needs a multiple of 16 bytes, not {problem.x.nbytes}")
    max_size = max(problem.max_bytes, problem.x.nbytes, SMALLEST_BUFFER)
    with shared(_open, cls, problem.cpu_group, problem.x.device, max_size) as comm:
        if comm.disabled:
            raise Unsupported(
                "its CustomAllreduce disabled itself: its kernels are not installed, "
                "or the GPUs are not fully linked (see the workers' logs)"
            )
        yield comm


def run_of(call: Callable[[], Any], comm: Any, problem: CollectiveProblem, detail: str) -> Run:
    """`call`, which is tried once: None means that the library declines the message."""
    if call() is None:
        raise Unsupported(
            f"its CustomAllreduce returned None for {problem.x.nbytes} bytes: "
            "over its size limit, or the GPUs are not fully linked"
        )
    return Run(call, capture=comm.capture, detail=detail)


def require_world_size(problem: CollectiveProblem, allowed: tuple[int, ...]) -> None:
    if (ranks := problem.group.size()) not in allowed:
        *first, last = map(str, allowed)
        raise Unsupported(f"needs {', '.join(first)} or {last} ranks, not {ranks}")


def require_aiter_fusion(problem: NormProblem) -> None:
    """Outside these limits aiter's fused kernel raises, whether SGLang calls it or we do."""
    require_world_size(problem, (2, 4, 8))
    if (hidden := problem.x.shape[1]) % 8 or not 512 <= hidden <= 16384:
        raise Unsupported(f"needs hidden to be a multiple of 8 from 512 to 16384, not {hidden}")


def _open(cls: Any, group: object, device: object, max_size: int) -> closing[Any]:
    return closing(cls(group, device, max_size=max_size))
