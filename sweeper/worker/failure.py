"""Why a point has no time: the exception that ends it, and the words for its row."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sweeper.errors import Unavailable, Unsupported, place_of
from sweeper.results.point import Errors, Failure, Status

RUNNER = str(Path(__file__).parent)
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
CAPTURING = "warming up or capturing its graph"
_CANNOT_CAPTURE = (
    "its call cannot be captured in a CUDA graph: most likely it waits for the GPU, as .item()"
    " does, or launches on the default stream. mode=eager times it as it is"
)
_LINES = 14  # of a traceback, in a row


class PointFailed(Exception):
    def __init__(
        self, status: Status, reason: str, errors: Errors | None = None, is_final: bool = False
    ) -> None:
        super().__init__(reason)
        self.failure = Failure(status, reason, errors, is_final)


class WorkerUnusable(RuntimeError):
    """A backend has changed the worker in a way that cannot be undone for the others."""


@contextmanager
def blaming_the_scenario(scenario: str, part: str) -> Iterator[None]:
    """An exception in here is no backend's, and a failed import no backend's missing library."""
    try:
        yield
    except (Unsupported, Unavailable, PointFailed):
        raise
    except Exception as error:
        failure = describe_error(error, f"running its {part}")
        if failure.status == "oom":
            raise
        raise PointFailed("error", f"the scenario {scenario} failed: {failure.reason}") from error


def name_ranks(ranks: Sequence[int], world_size: int, unless_all: bool = False) -> str:
    """The start of a reason, such as "rank 1: "; nothing where there is only one rank."""
    if len(ranks) == world_size:
        return "" if world_size == 1 or unless_all else "all ranks: "
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}: "


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except BaseException:
        return "<its __str__ raised too>"


def describe_error(error: BaseException, phase: str) -> Failure:
    """The status and reason for an exception: one line that stands alone, then where it arose."""
    message = f"{type(error).__name__}: {message_of(error)}".strip().removesuffix(":")
    status: Status = "error"
    if isinstance(error, SystemExit):
        status, message = "crashed", f"called exit({error.code!r})"
    elif isinstance(error, MemoryError) or any(sign in message.lower() for sign in _OUT_OF_MEMORY):
        status = "oom"
    first, *rest = message.splitlines()
    if phase == CAPTURING and status == "error" and "captur" in message.lower():
        first, rest = _CANNOT_CAPTURE, [first]
    frames = traceback.extract_tb(error.__traceback__)
    outside = [frame for frame in frames if not frame.filename.startswith(RUNNER)] or frames
    where = [f'  File "{frame.filename}", line {frame.lineno} in {frame.name}' for frame in outside]
    more = (line[:600] for line in (*rest[-_LINES // 2 :], *where[-_LINES // 2 :]))
    return Failure(status, "\n".join([f"{first[:500]} (while {phase}){place_of(error)}", *more]))
