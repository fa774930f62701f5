"""What changed from run to run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.history.series import History, Point, Run
from sweeper.reporting.analysis.history.step_changes import LEAST
from sweeper.reporting.analysis.provenance import commit
from sweeper.reporting.document import Remark
from sweeper.reporting.rows import grouped
from sweeper.results.schema import FAILED

_MOST = 8  # remarks of one kind


def breakages(history: History) -> Iterator[Remark]:
    """The points that fail in the last run, by the run since which they have."""
    last = len(history.runs) - 1
    failing = [p for p in history.points if last in p.entries and _has_failed(p, last)]
    groups = list(grouped(failing, lambda point: (point.backend, _failing_since(point))).items())
    for (backend, since), points in groups[:_MOST]:
        row = points[0].entries[last].row
        cause = f"{row['status']}: {fmt.first_line(row['reason'])}".removesuffix(": ")
        when = f"since {_name(history.runs[since])}"
        yield Remark(f"{backend} has failed {when}{_where(history, points)}: {cause}", "bad")
    if rest := sum(len(points) for _, points in groups[_MOST:]):
        yield Remark(f"{fmt.counted(rest, 'more point')} failed in the last run.", "bad")


def steps(history: History) -> Iterator[Remark]:
    pairs = ((point, step) for point in history.points for step in point.steps)
    groups = grouped(pairs, lambda pair: (pair[1].ratio < 1, -pair[1].run, pair[0].backend))
    for is_faster, run, backend in sorted(groups)[:_MOST]:
        points, own = zip(*groups[is_faster, run, backend], strict=True)
        ends = (f"{pick(step.ratio for step in own) - 1:+.0%}" for pick in (min, max))
        text = f"{backend} became {'faster' if is_faster else 'slower'} in "
        text += f"{_name(history.runs[-run])}{_where(history, points)}: time {fmt.span(*ends)}."
        if any(step.is_confirmed for step in own):
            yield Remark(text, "good" if is_faster else "bad")
        else:
            yield Remark(f"{text} No later run confirms that yet.", "warn")
    if rest := sum(len(groups[key]) for key in sorted(groups)[_MOST:]):
        yield Remark(f"{fmt.counted(rest, 'more step change')}: see the table.", "warn")
    if not groups and any(len(t) > 1 for point in history.points for t in point.like_for_like):
        yield Remark(f"No step change stands out from the noise, or is over {LEAST:.0%}.")


def first_to_last(history: History) -> Iterator[Remark]:
    """It also shows a drift, and the difference between two devices."""
    last = len(history.runs) - 1
    ratios = [(p.backend, ratio) for p in history.points if last and (ratio := p.ratio(0, last))]
    by_backend = grouped(ratios, lambda pair: pair[0]).items()
    if texts := [f"{n} {geometric_mean(r for _, r in own) - 1:+.1%}" for n, own in by_backend]:
        runs = f"{history.runs[last].title} against {history.runs[0].title}"
        yield Remark(f"Time in {runs}, as a geometric mean: {fmt.listed(texts, 8)}.")


def winners(history: History) -> Iterator[Remark]:
    """Only if that is not the same backend in all runs."""
    wins: dict[int, Counter[str]] = {}
    for point in history.points:
        for run, (case, backend, _) in point.entries.items():
            if case.winner == backend and case.ranking[1:]:
                wins.setdefault(run, Counter())[point.backend] += 1
    by_winner = grouped(sorted(wins), lambda run: wins[run].most_common(1)[0][0])
    if len(by_winner) > 1:
        titles = {n: fmt.listed(history.runs[r].title for r in by_winner[n]) for n in by_winner}
        yield Remark(f"Fastest most often: {'; '.join(f'{n} in {titles[n]}' for n in titles)}.")


def _has_failed(point: Point, run: int) -> bool:
    return point.entries[run].row["status"] in FAILED


def _failing_since(point: Point) -> int:
    passed = max((run for run in point.entries if not _has_failed(point, run)), default=-1)
    return min(run for run in point.entries if run > passed)


def _name(run: Run) -> str:
    return f"{run.title} (commit {made})" if (made := commit(run.rows)) else run.title


def _where(history: History, points: Sequence[Point]) -> str:
    if len(points) == 1:
        return f", at {points[0].shape.label(history.keys)}" * bool(history.keys)
    shapes = sum(point.backend == points[0].backend for point in history.points)
    return f", on {len(points):,} of {shapes:,} shapes"
