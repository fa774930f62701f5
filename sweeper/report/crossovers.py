"""Where the winner changes along an axis, while all else stays the same."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from sweeper.report import words
from sweeper.report.document import Remark
from sweeper.report.races import Race, Section, Setting
from sweeper.results.schema import FAILED

_MOST_STRETCHES = 4  # with more, there is no crossover to speak of


@dataclass(frozen=True)
class Stretch:
    """Neighbouring races with one winner."""

    winner: str
    races: list[Race]


def crossovers(section: Section, most: int = 6) -> Iterator[Remark]:
    found: dict[str, list[Setting]] = {}
    changing = 0
    for axis in section.axes:
        for setting, races in section.along(axis).items():
            series = sorted(races, key=lambda race: race.facets[axis])
            stretches = _stretches(series)
            if len({stretch.winner for stretch in stretches}) > 1:
                changing += 1
                if len(stretches) <= _MOST_STRETCHES:
                    found.setdefault(_sentence(axis, series, stretches), []).append(setting)
    commonest = sorted(found, key=lambda text: -len(found[text]))[:most]
    for text in commonest:
        where = words.listed(map(words.settings, found[text]), 2, "; ")
        yield Remark(f"{text} ({where})." if where else f"{text}.")
    if rest := changing - sum(len(found[text]) for text in commonest):
        more = f"{rest:,} {'more ' if commonest else ''}series of shapes"
        yield Remark(f"The winner changes along {more}.", "faint")


def _stretches(series: Sequence[Race]) -> list[Stretch]:
    """A stretch runs on over a tie that its winner is part of, and over nothing else."""
    rivals = {race.winner for race in series}

    def winner(race: Race) -> str | None:
        # That a backend failed somewhere does not make another the faster one there.
        failed = any(n in rivals and row["status"] in FAILED for n, row in race.rows.items())
        return None if failed else race.winner

    stretches: list[Stretch] = []
    running = None
    for name, group in groupby(series, winner):
        races = list(group)
        if name is None:
            running = running if all(running in race.leaders for race in races) else None
        elif name == running:
            stretches[-1].races.extend(races)
        else:
            stretches.append(Stretch(running := name, races))
    return stretches


def _sentence(axis: str, series: Sequence[Race], stretches: Sequence[Stretch]) -> str:
    first, *middle, last = (
        f"{stretch.winner}{'' if index else ' wins'} {_extent(axis, series, stretch)}"
        + _unopposed(stretch, stretches)
        for index, stretch in enumerate(stretches)
    )
    return f"Crossover in {words.title(axis)}: {', '.join([first, *middle])}, and {last}"


def _extent(axis: str, series: Sequence[Race], stretch: Stretch) -> str:
    """It is open-ended only if it reaches an end of a series that is more than a pair."""
    start, end = stretch.races[0], stretch.races[-1]
    low, high = (words.value(axis, race.facets[axis]) for race in (start, end))
    if start is not end and start is series[0]:
        return f"up to {high}"
    if len(series) > 2 and end is series[-1]:
        return f"from {low}"
    return f"at {words.span(low, high)}"


def _unopposed(stretch: Stretch, stretches: Sequence[Stretch]) -> str:
    rivals = dict.fromkeys(other.winner for other in stretches)
    absent = [name for name in rivals if not any(name in race.ranking for race in stretch.races)]
    return f", where {words.listed(absent)} did not run" if absent else ""
