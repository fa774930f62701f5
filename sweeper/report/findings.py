"""What a section's races add up to, in sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from sweeper.report import words
from sweeper.report.document import Remark
from sweeper.report.races import Race, Section
from sweeper.report.rows import RUN_TO_RUN, grouped, is_telling


def winners(section: Section) -> Iterator[Remark]:
    """Who wins how often, and by how much."""
    races = [race for race in section.races if race.ranking]
    if not races:
        if section.timed:
            yield Remark(f"No winner is named: {_why_no_winner(section)}.")
        return
    contenders = list(dict.fromkeys(name for race in races for name in race.ranking))
    wins = Counter(race.winner for race in races if race.winner)
    first = max(contenders, key=lambda name: (wins[name], _closeness(races, name)))
    if len(contenders) > 1:
        yield Remark(_tally(races, wins, len(section.races)), "good" if wins else "")
    elif len({name for _, name, _ in section.entries()}) > 1:
        yield Remark(f"{first} is the only exact backend with a time.")
    if margins := _margins(section, first):
        mean = " (geometric mean)" if len(races) > 1 else ""
        hedge = "" if wins else "By the medians alone, "
        yield Remark(f"{hedge}{first} is {words.listed(margins, 5)}{mean}.")


def exceptions(section: Section) -> Iterator[Remark]:
    """Where the backends win that do not win most often."""
    wins = grouped((race for race in section.races if race.winner), lambda race: race.ranking[0])
    order = sorted(wins, key=lambda n: (len(wins[n]), _closeness(section.races, n)), reverse=True)
    for name in order[1:4]:
        races = wins[name]
        pairs = [(race, race.ranking[1]) for race in races if race.ranking[1:]]
        leads = [race.time(second) / race.time(race.ranking[0]) for race, second in pairs]
        seconds = {second for _, second in pairs}
        over = seconds.pop() if len(seconds) == 1 else "the next best"
        by = f"by {words.ratio(geometric_mean(leads))} over {over}" if leads else "unopposed"
        if 0 < len(leads) < len(races):
            by += f" ({len(races) - len(leads):,} more unopposed)"
            races = [race for race, _ in pairs]
        yield Remark(f"{name} wins {by} at {_where(section, races)}.")


def stage_shares(section: Section) -> Iterator[Remark]:
    """Where the best backends spend their time."""
    shares: dict[str, list[float]] = {}
    for row in (race.rows[race.ranking[0]] for race in section.races if race.ranking):
        times = {stage: row.get(f"{stage}_us") or 0 for stage in row["stages"] or ()}
        for stage, time in times.items():
            if time:
                shares.setdefault(stage, []).append(100 * time / sum(times.values()))
    if shares:
        spans = (
            f"{stage} {words.span(words.percent(min(own)), words.percent(max(own)))}"
            for stage, own in shares.items()
        )
        yield Remark(f"The best backend's time goes to: {', '.join(spans)}.")


def limits(section: Section) -> Iterator[Remark]:
    """How close the best backends come to what the hardware can do."""
    best = [(race, race.rows[race.ranking[0]]) for race in section.races if race.ranking]
    if rated := [(row["roofline_pct"], race) for race, row in best if row["roofline_pct"]]:
        low, race = min(rated, key=lambda pair: pair[0])
        low_text, high_text = words.percent(low), words.percent(max(share for share, _ in rated))
        text = f"The best backend reaches {words.span(low_text, high_text)} of the roofline"
        furthest = f", and is furthest from it at {section.name(race)}"
        text += furthest if low_text != high_text else ""
        if any(share > 105 and race.facets["l2"] == "warm" for share, race in rated):
            text += ". Warm inputs come from the cache, and can beat it"
        elif any(share > 100.5 for share, _ in rated):
            text += ". The roof is a measured copy or matmul, and no hard limit"
        yield Remark(f"{text}.")
    if moving := [(row["busbw_gb_s"], race) for race, row in best if row["busbw_gb_s"]]:
        peak, race = max(moving, key=lambda pair: pair[0])
        where = f" at {section.name(race)}" if section.keys else ""
        yield Remark(f"busbw peaks at {words.figure(peak)} GB/s, with {race.ranking[0]}{where}.")


def _closeness(races: Sequence[Race], name: str) -> float:
    """The sum of the best time over this backend's."""
    return sum(r.time(r.ranking[0]) / r.time(name) for r in races if name in r.ranking)


def _why_no_winner(section: Section) -> str:
    if any(row["shared_gpu"] for _, _, row in section.timed):
        return "the ranks shared a GPU, which checks results but does not time them"
    if not section.has("kind"):
        return "without the kind column, a bound cannot be told from an exact backend"
    return "only bounds and approximate backends have a time"


def _tally(races: Sequence[Race], wins: Counter[str], shapes: int) -> str:
    ties = [race for race in races if not race.winner]
    tied = words.listed(dict.fromkeys(name for race in ties for name in race.leaders))
    if not wins:
        return f"No backend is clearly fastest: {tied} tie within the noise."
    (first, count), *others = wins.most_common()
    text = f"{first} is fastest"
    if shapes > 1:
        text += " on every shape" if count == shapes else f" on {count:,} of {shapes:,} shapes"
    text += "".join(f", {name} on {number:,}" for name, number in others)
    if ties:
        text += f"; {len(ties):,} {'is a tie' if len(ties) == 1 else 'are ties'}"
    if alone := sum(len(race.ranking) == 1 for race in races):
        text += f"; on {alone:,}, no other exact backend has a time"
    return f"{text}."


def _margins(section: Section, first: str) -> list[str]:
    """`first` against each other backend, over the shapes that both ran: the baseline first."""
    ratios: dict[str, list[float]] = {}
    for race, name, row in section.timed:
        if name != first and first in race.ranking and is_telling(row):
            ratios.setdefault(name, []).append(race.time(name) / race.time(first))
    means = {name: geometric_mean(own) for name, own in ratios.items()}
    ran = sum(first in race.ranking for race in section.races)
    texts = []
    for name in sorted(
        means, key=lambda n: (n != section.baseline, section.kinds[n] != "exact", means[n])
    ):
        kind = {"bound": "the bound ", "approximate": "the approximate "}.get(
            section.kinds[name], ""
        )
        shapes = (
            f" on {words.counted(len(ratios[name]), 'shape')}" if len(ratios[name]) < ran else ""
        )
        level = abs(means[name] - 1) <= RUN_TO_RUN
        margin = "level with" if level else f"{words.ratio(means[name])} as fast as"
        texts.append(f"{margin} {kind}{name}{shapes}")
    return texts


def _where(section: Section, races: Sequence[Race]) -> str:
    """The races by name, or, if they are many, by what they have in common."""
    if len(races) <= 2:
        return "; ".join(map(section.name, races))
    traits, alike = [], section.races
    for key in section.keys:
        own = list(dict.fromkeys(race.facets.get(key) for race in races))
        everywhere = {race.facets.get(key) for race in section.races}
        if len(own) == 1 and own[0] is not None:
            traits.append(words.setting(key, own[0]))
            alike = [race for race in alike if race.facets.get(key) == own[0]]
        elif key in section.axes:
            ends = sorted(race.facets[key] for race in races)
            if any(not ends[0] <= item <= ends[-1] for item in everywhere):
                traits.append(f"{words.setting(key, ends[0])} to {words.value(key, ends[-1])}")
                alike = [race for race in alike if ends[0] <= race.facets[key] <= ends[-1]]
    if traits:
        among = f" of the {len(alike):,}" if len(alike) > len(races) else ""
        return f"{len(races):,}{among} shapes with {', '.join(traits)}"
    return words.listed(map(section.name, races), 2, "; ")
