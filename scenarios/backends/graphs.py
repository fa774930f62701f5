"""For a backend whose call cannot be captured in a CUDA graph."""

from collections.abc import Callable
from typing import NoReturn

from sweeper import Unsupported


def eager_only(cause: str) -> Callable[[], NoReturn]:
    """A `Run.capture` that declines."""

    def capture() -> NoReturn:
        raise Unsupported(f"{cause}, so it needs mode=eager")

    return capture
