"""After a fault: which point pays for it, and which rank was at fault rather than waiting."""

import re
import signal
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sweeper.channel import Message
from sweeper.results.schema import Row
from sweeper.worker.failure import RUNNER, name_ranks

_FRAMES = 10
_WAITS = re.compile(r"/torch/distributed/(?!elastic|run)| in (synchronize|wait)$")
_LOST_PEER = re.compile(r"Connection (closed|reset) by peer|ncclRemoteError|Broken pipe")


@dataclass(frozen=True)
class RankState:
    rank: int
    point: str  # whose turn it was; empty between turns
    phase: str
    died: bool = False  # and not merely because another did
    exit_code: int | None = None  # negative for a signal; None where there is no telling
    stack: str = ""  # as faulthandler writes it


def diagnose(
    states: Sequence[RankState], messages: Sequence[Message], timeout: float
) -> tuple[str, Row]:
    """The point at fault, if any had its turn, and its row.

    `messages` are what the ranks announced of open points: a "verdict", or an error "raised".
    """
    points = Counter(state.point for state in states if state.point)
    usual = points.most_common(1)[0][0] if points else ""
    dead = [state for state in states if state.died]
    raised = [message for message in messages if message["type"] == "raised"]
    if dead:
        point, row = dead[0].point or usual, _crash(dead, len(states))
    elif raised:
        point, row = _error(raised, len(states))
    else:
        point, row = usual, _hang(states, timeout)
    # One rank declined or was wrong, and what the others then ran into is only the consequence.
    verdicts = [m["row"] for m in messages if m["type"] == "verdict" and m["point"] == point]
    return point, verdicts[-1] if verdicts else row


def _crash(dead: Sequence[RankState], world_size: int) -> Row:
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
    return {"status": "crashed", "reason": "\n".join(lines)}


def _error(raised: Sequence[Message], world_size: int) -> tuple[str, Row]:
    first = min(raised, key=lambda message: bool(_LOST_PEER.search(message["row"]["reason"])))
    row: Row = first["row"]
    kind = row["reason"].split(":")[0]
    ranks = sorted(m["rank"] for m in raised if m["row"]["reason"].split(":")[0] == kind)
    return first["point"], row | {"reason": name_ranks(ranks, world_size) + row["reason"]}


def _hang(states: Sequence[RankState], timeout: float) -> Row:
    stacks = {state.rank: _all_frames(state.stack) for state in states}
    stuck = [s for s in states if not stacks[s.rank] or not _WAITS.search(stacks[s.rank][0])]
    if not stuck:  # all are waiting: the fault is with the fewest that wait in one place
        places = Counter(tuple(frames) for frames in stacks.values())
        stuck = [s for s in states if places[tuple(stacks[s.rank])] == min(places.values())]
        stuck.sort(key=lambda state: RUNNER in "".join(_frames(state.stack)))
    first = stuck[0]
    who = name_ranks(sorted(state.rank for state in stuck), len(states)) or "rank 0: "
    lines = [
        f"{who}no end within timeout={timeout:g} s (while {first.phase or 'between points'})",
        *(_frames(first.stack) or ["  it gave no stack: stopped, or inside the driver"]),
    ]
    return {"status": "timeout", "reason": "\n".join(lines)}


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
