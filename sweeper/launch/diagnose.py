"""After a fault: which point it belongs to, and which rank caused it while the others waited."""

import re
import signal
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from sweeper.protocol import RankFailed, RankState
from sweeper.results.point import Failure, PointResult
from sweeper.worker.failure import RUNNER, name_ranks

_FRAMES = 10
_WAITS = re.compile(r"/torch/distributed/(?!elastic|run)| in (synchronize|wait)$")
_LOST_PEER = re.compile(r"Connection (closed|reset) by peer|ncclRemoteError|Broken pipe")


def diagnose(
    states: Sequence[RankState], reported: Sequence[RankFailed], timeout: float
) -> tuple[str, PointResult]:
    """The point at fault, if any had its turn, and its result."""
    points = Counter(state.point for state in states if state.point)
    point = points.most_common(1)[0][0] if points else ""
    if dead := [state for state in states if state.died]:
        point, result = dead[0].point or point, PointResult(_crash(dead, len(states)))
    elif halted := [one for one in reported if one.halted]:
        point, result = _error(halted, len(states))
    else:
        result = PointResult(_hang(states, timeout))
    # If one rank declined or was wrong, what the others then ran into is only the consequence.
    causes = [one.result for one in reported if not one.halted and one.point == point]
    return point, causes[-1] if causes else result


def _crash(dead: Sequence[RankState], world_size: int) -> Failure:
    first = dead[0]
    if first.exit_code is None:
        how = "vanished, as it does when torchrun is killed"
    elif first.exit_code >= 0:
        how = f"exited with status {first.exit_code}"
    else:
        number = -first.exit_code
        name = signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
        how = f"died of {name}" + (", perhaps for lack of memory" if name == "SIGKILL" else "")
    who = name_ranks([state.rank for state in dead], world_size) or "rank 0: "
    lines = [f"{who}{how} (while {first.phase or 'between points'})", *_frames(first.stack)]
    return Failure("crashed", "\n".join(lines))


def _error(halted: Sequence[RankFailed], world_size: int) -> tuple[str, PointResult]:
    """The first error that is not merely the loss of a peer, and the ranks that had its like."""
    raised = [(one, one.result.failure) for one in halted if one.result.failure]
    first, failure = min(raised, key=lambda pair: bool(_LOST_PEER.search(pair[1].reason)))
    kind = failure.reason.split(":")[0]
    ranks = sorted(one.rank for one, other in raised if other.reason.split(":")[0] == kind)
    failure = replace(failure, reason=name_ranks(ranks, world_size) + failure.reason)
    return first.point, replace(first.result, failure=failure)


def _hang(states: Sequence[RankState], timeout: float) -> Failure:
    stacks = {state.rank: _all_frames(state.stack) for state in states}
    stuck = [s for s in states if not stacks[s.rank] or not _WAITS.search(stacks[s.rank][0])]
    if not stuck:  # all are waiting: the fault is with the fewest that wait in one place
        places = Counter(tuple(frames) for frames in stacks.values())
        stuck = [s for s in states if places[tuple(stacks[s.rank])] == min(places.values())]
        stuck.sort(key=lambda state: RUNNER in "".join(_frames(state.stack)))
    first = stuck[0]
    who = name_ranks(sorted(state.rank for state in stuck), len(states)) or "rank 0: "
    what = f"no end within timeout={timeout:g} s (while {first.phase or 'between points'})"
    frames = _frames(first.stack) or ["  it gave no stack: stopped, or inside the driver"]
    return Failure("timeout", "\n".join([who + what, *frames]))


def _all_frames(stack: str) -> list[str]:
    """The main thread's frames, innermost first. faulthandler writes that thread last."""
    threads = [block for block in stack.split("(most recent call first):") if '  File "' in block]
    return re.findall(r'  File ".*', threads[-1]) if threads else []


def _frames(stack: str) -> list[str]:
    """The frames that tell a user something, innermost last, as in a traceback."""
    frames = _all_frames(stack)
    frames = [frame for frame in frames if not frame.endswith(" in __call__")]
    ours = next((i for i, frame in enumerate(frames) if RUNNER in frame), len(frames))
    outside = ours and not all("/torch/" in frame for frame in frames[:ours])
    return frames[: min(ours if outside else ours + 3, _FRAMES)][::-1]
