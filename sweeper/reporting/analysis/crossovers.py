"""Where the winner changes along an axis, while all else stays the same."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.cases import CaseResults, Section
from sweeper.reporting.analysis.facets import Setting
from sweeper.reporting.document import Remark
from sweeper.results.schema import FAILED

_MOST_STRETCHES = 4  # with more, there is no crossover to speak of


class Stretch(NamedTuple):
    """Neighbouring cases with one winner."""

    winner: str
    cases: list[CaseResults]


def crossovers(section: Section, most: int = 6) -> Iterator[Remark]:
    settings_by_text: dict[str, list[Setting]] = {}
    changing = 0
    for axis in section.axes:
        for setting, cases in section.along(axis).items():
            series = sorted(cases, key=lambda case: case.facets[axis])
            stretches = _stretches(series)
            if len({stretch.winner for stretch in stretches}) > 1:
                changing += 1
                if len(stretches) <= _MOST_STRETCHES:
                    text = _sentence(axis, series, stretches)
                    settings_by_text.setdefault(text, []).append(setting)
    commonest = sorted(settings_by_text, key=lambda text: -len(settings_by_text[text]))[:most]
    for text in commonest:
        where = fmt.listed(map(fmt.settings, settings_by_text[text]), 2, "; ")
        yield Remark(f"{text} ({where})." if where else f"{text}.")
    if rest := changing - sum(len(settings_by_text[text]) for text in commonest):
        more = f"{rest:,} {'more ' if commonest else ''}series of shapes"
        yield Remark(f"The winner changes along {more}.", "faint")


def _stretches(series: Sequence[CaseResults]) -> list[Stretch]:
    """A stretch runs on over a tie that its winner is part of, and over nothing else."""
    rivals = {case.winner for case in series}

    def winner(case: CaseResults) -> str | None:
        # That a backend failed somewhere does not make another the faster one there.
        failed = any(n in rivals and row["status"] in FAILED for n, row in case.rows.items())
        return None if failed else case.winner

    stretches: list[Stretch] = []
    running = None
    for name, group in groupby(series, winner):
        cases = list(group)
        if name is None:
            running = running if all(running in case.leaders for case in cases) else None
        elif name == running:
            stretches[-1].cases.extend(cases)
        else:
            stretches.append(Stretch(running := name, cases))
    return stretches


def _sentence(axis: str, series: Sequence[CaseResults], stretches: Sequence[Stretch]) -> str:
    first, *middle, last = (
        f"{stretch.winner}{'' if index else ' wins'} {_extent(axis, series, stretch)}"
        + _unopposed(stretch, stretches)
        for index, stretch in enumerate(stretches)
    )
    return f"Crossover in {fmt.title(axis)}: {', '.join([first, *middle])}, and {last}"


def _extent(axis: str, series: Sequence[CaseResults], stretch: Stretch) -> str:
    """It is open-ended only if it reaches an end of a series that is more than a pair."""
    start, end = stretch.cases[0], stretch.cases[-1]
    low, high = (fmt.value(axis, case.facets[axis]) for case in (start, end))
    if start is not end and start is series[0]:
        return f"up to {high}"
    if len(series) > 2 and end is series[-1]:
        return f"from {low}"
    return f"at {fmt.span(low, high)}"


def _unopposed(stretch: Stretch, stretches: Sequence[Stretch]) -> str:
    rivals = dict.fromkeys(other.winner for other in stretches)
    absent = [name for name in rivals if not any(name in case.ranking for case in stretch.cases)]
    return f", where {fmt.listed(absent)} did not run" if absent else ""
