"""What limits the worth of a comparison: its clocks, and its samples."""

from collections.abc import Iterator, Sequence

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.changes import Change, sides
from sweeper.reporting.analysis.significance import FEWEST_SAMPLES
from sweeper.reporting.rows import grouped, is_log
from sweeper.results.later_columns import overlapped


def on_clocks(changes: Sequence[Change]) -> Iterator[str]:
    """Says where the two runs were not timed alike, and how to mend that."""
    differing = [c.base for c in changes if c.base and c.verdict == "timed differently"]
    for base_overlaps, rows in grouped(differing, overlapped).items():
        together, apart = ("BASE", "NEW") if base_overlaps else ("NEW", "BASE")
        yield (
            f"The runs were timed differently: {together} ran its calls back to back, and {apart} "
            f"kept them apart. So the times of {fmt.counted(len(rows), 'point')} are not compared. "
            f"To time them alike, run {apart} again with timing.overlap=true."
        )
    hidden = dict.fromkeys(
        change.row["scenario"]
        for change in changes
        if change.base
        and change.new
        and change.ratio
        and {overlapped(change.base), overlapped(change.new)} == {True, None}
    )
    if hidden:
        yield (
            f"The runs may have been timed differently: {fmt.listed(hidden)} has its own column "
            "called overlap, which hides the clock. timing.overlap=true times as release 0.1 did."
        )
    if untimed := sum(change.verdict == "checked" for change in changes):
        points = fmt.counted(untimed, "point")
        yield f"One run or both only checked {points}, so a change of speed would not show there."


def on_samples(changes: Sequence[Change]) -> Iterator[str]:
    timed = [(c.base, c.new) for c in changes if c.base and c.new and c.ratio]
    if any(map(is_log, sides(changes))):
        yield (
            "An nccl-tests log has no samples, so the threshold alone decides. Its out-of-place "
            "time is matched by collective, ranks and size; of several backends, with the baseline."
        )
        dtypes = {(base["dtype"], new["dtype"]) for base, new in timed}
        if pairs := {f"{a} with {b}" for a, b in dtypes if a != b}:
            yield f"The data types differ: this compares {fmt.listed(sorted(pairs))}."
    elif bare := sum(not (base["samples_us"] and new["samples_us"]) for base, new in timed):
        yield f"With no samples for {fmt.counted(bare, 'point')}, the threshold alone decides."
    counts = [min(len(row["samples_us"] or ()) for row in pair) for pair in timed]
    if few := sum(0 < count < FEWEST_SAMPLES for count in counts):
        yield (
            f"With under {FEWEST_SAMPLES} samples, {fmt.counted(few, 'point')} cannot be found "
            "slower or faster: raise timing.max_time or timing.samples."
        )
    if any(change.verdict == "slower" and change.row["device"] == "cpu" for change in changes):
        yield "Times on a CPU move with the machine's load: run again before trusting a change."
    if shared := sum(bool(base["shared_gpu"] or new["shared_gpu"]) for base, new in timed):
        yield f"The times of {fmt.counted(shared, 'point')} are a shared GPU's, and tell nothing."
