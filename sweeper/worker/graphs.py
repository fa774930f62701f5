"""Captures calls in a CUDA graph."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import torch

from sweeper.contract import Run

_capture_stream = cache(torch.cuda.Stream)


def capture(
    runs: Sequence[Run], calls: int, before_each: Callable[[], object] = lambda: None
) -> Callable[[], Any]:
    """A function that replays `calls` calls of `runs` in turn, and returns the last result."""
    graph = torch.cuda.CUDAGraph()
    results: list[Any] = [None] * len(runs)  # kept, so that each copy has an output of its own
    torch.cuda.synchronize()
    with torch.cuda.stream(_capture_stream()):
        runs[-1]()  # libraries set up a workspace for each stream on first use
    torch.cuda.synchronize()
    with ExitStack() as contexts:
        offered = [contexts.enter_context(run.capture()) for run in runs if run.capture]
        streams = [one for one in offered if isinstance(one, torch.cuda.Stream)]
        with torch.cuda.stream(streams[-1] if streams else _capture_stream()):
            # Not torch.cuda.graph, which empties the allocator's cache each time.
            graph.capture_begin(capture_error_mode="thread_local")
            for call in range(calls):
                before_each()
                results[call % len(runs)] = None
                results[call % len(runs)] = runs[call % len(runs)]()
            graph.capture_end()

    def replay() -> Any:
        graph.replay()
        return results[-1]

    return replay
