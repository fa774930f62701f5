"""The custom all-reduce classes of SGLang and aiter, which descend from vLLM's CustomAllreduce.

They decline by staying `disabled`, or through `should_custom_ar`. Inside `capture()` a call that no
graph is capturing may return zeros, so that context is handed to the runner for the capture alone.
"""

from collections.abc import Callable
from typing import Any

from sweeper import Run, Unsupported
from sweeper.scenarios.communication.peers import require_peer_access
from sweeper.scenarios.communication.problems import CollectiveProblem, NormProblem

WORLD_SIZES = (2, 4, 6, 8)
# SGLang's table of captured calls has `max_size` bytes too, and a tiny one would overflow.
SMALLEST_BUFFER = 8 << 20

# Never closed: `close()` frees buffers that the peers still map. By class and group, the sizes
# and the communicators built so far.
_built: dict[tuple[Any, object], list[tuple[int, Any]]] = {}


def communicator(cls: Any, problem: CollectiveProblem) -> Any:
    """The worker's instance over the gloo group. Only a job of larger messages adds another."""
    require_peer_access(problem)
    if problem.x.nbytes % 16:
        raise Unsupported(f"needs a multiple of 16 bytes, not {problem.x.nbytes}")
    max_size = max(problem.max_bytes, problem.x.nbytes, SMALLEST_BUFFER)
    built = _built.setdefault((cls, problem.cpu_group), [])
    if not built or built[-1][0] < max_size:
        # By position: SGLang 0.5's CustomAllReduceV2 calls the size `max_pull_size`.
        built.append((max_size, cls(problem.cpu_group, problem.x.device, max_size)))
    comm = built[-1][1]
    if comm.disabled:
        raise Unsupported(
            f"its {cls.__name__} disabled itself: its kernels are not installed, "
            "or the GPUs are not fully linked (see the workers' logs)"
        )
    return comm


def all_reduce(comm: Any, problem: CollectiveProblem) -> Run:
    """Asks before every call, as the engines do: V2's limits differ in and out of a graph."""
    x = problem.x

    def call() -> Any:
        return comm.custom_all_reduce(x) if comm.should_custom_ar(x) else None

    return run_of(call, comm, problem, type(comm).__name__)


def run_of(call: Callable[[], Any], comm: Any, problem: CollectiveProblem, detail: str) -> Run:
    """`call` is tried once. Whenever it returns None, the library has declined the message."""

    def run() -> Any:
        if (result := call()) is None:
            raise Unsupported(
                f"its {type(comm).__name__} declines {problem.x.nbytes} bytes: "
                "over its size limit, or the GPUs are not fully linked"
            )
        return result

    run()
    return Run(run, capture=comm.capture, detail=detail)


def require_world_size(problem: CollectiveProblem, allowed: tuple[int, ...]) -> None:
    if (ranks := problem.group.size()) not in allowed:
        *first, last = map(str, allowed)
        raise Unsupported(f"needs {', '.join(first)} or {last} ranks, not {ranks}")


def require_aiter_fusion(problem: NormProblem) -> None:
    """Outside these limits aiter's fused kernel raises, whether SGLang calls it or we do."""
    require_world_size(problem, (2, 4, 8))
    if (hidden := problem.x.shape[1]) % 8 or not 512 <= hidden <= 16384:
        raise Unsupported(f"needs hidden to be a multiple of 8 from 512 to 16384, not {hidden}")
