"""What a section's cases add up to, in sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.cases import CaseResults, Section
from sweeper.reporting.analysis.significance import RUN_TO_RUN
from sweeper.reporting.document import Remark
from sweeper.reporting.records import Row
from sweeper.reporting.rows import grouped, has_links, hidden_shares, is_comparable
from sweeper.results.later_columns import plan_time


def best(section: Section) -> str | None:
    """The backend that wins most often, or of those the one that is nearest where it does not."""
    wins = Counter(case.winner for case in section.cases)
    contenders = dict.fromkeys(name for case in section.cases for name in case.ranking)
    most = max((wins[name] for name in contenders), default=0)
    leading = [name for name in contenders if wins[name] == most]
    return max(leading, key=lambda name: _closeness(section.cases, name), default=None)


def winners(section: Section) -> Iterator[Remark]:
    """Who wins how often, and by how much."""
    cases = [case for case in section.cases if case.ranking]
    if (first := best(section)) is None:
        if section.timed:
            yield Remark(f"No winner is named: {_why_no_winner(section)}.")
        return
    contenders = list(dict.fromkeys(name for case in cases for name in case.ranking))
    wins = Counter(case.winner for case in cases if case.winner)
    if len(contenders) > 1:
        yield Remark(_tally(cases, wins, len(section.cases)), "good" if wins else "")
    elif len({name for _, name, _ in section.entries()}) > 1:
        yield Remark(f"{first} is the only exact backend with a time.")
    if margins := _margins(section, first):
        mean = " (geometric mean)" if len(cases) > 1 else ""
        hedge = "" if wins else "By the medians alone, "
        yield Remark(f"{hedge}{first} is {fmt.listed(margins, 5)}{mean}.")


def exceptions(section: Section) -> Iterator[Remark]:
    """Where the backends win that do not win most often."""
    wins = grouped((case for case in section.cases if case.winner), lambda case: case.ranking[0])
    order = sorted(wins, key=lambda n: (len(wins[n]), _closeness(section.cases, n)), reverse=True)
    for name in order[1:4]:
        cases = wins[name]
        pairs = [(case, case.ranking[1]) for case in cases if case.ranking[1:]]
        leads = [case.time(second) / case.time(case.ranking[0]) for case, second in pairs]
        seconds = {second for _, second in pairs}
        over = seconds.pop() if len(seconds) == 1 else "the next best"
        by = f"by {fmt.ratio(geometric_mean(leads))} over {over}" if leads else "unopposed"
        if 0 < len(leads) < len(cases):
            by += f" ({len(cases) - len(leads):,} more unopposed)"
            cases = [case for case, _ in pairs]
        yield Remark(f"{name} wins {by} at {_where(section, cases)}.")


def stage_shares(section: Section) -> Iterator[Remark]:
    """Where the best backends spend their time."""
    shares: dict[str, list[float]] = {}
    for _, row in _best(section):
        if hidden_shares(row):
            continue  # its stages overlap, so they are no shares of the whole
        times = {stage: row.get(f"{stage}_us") or 0 for stage in row["stages"] or ()}
        for stage, time in times.items():
            if time:
                shares.setdefault(stage, []).append(100 * time / sum(times.values()))
    if shares:
        ends = {stage: map(fmt.percent, (min(each), max(each))) for stage, each in shares.items()}
        spans = (f"{stage} {fmt.span(*pair)}" for stage, pair in ends.items())
        yield Remark(f"The best backend's time goes to: {', '.join(spans)}.")


def hidden_stages(section: Section) -> Iterator[Remark]:
    """How much of a stage the best backends hide behind the others."""
    shares = (pair for _, row in _best(section) for pair in hidden_shares(row).items())
    for stage, pairs in grouped(shares, lambda pair: pair[0]).items():
        each = [share for _, share in pairs]
        span = fmt.span(f"{min(each):.0f}%", f"{max(each):.0f}%")
        yield Remark(f"With the best backend, {span} of the {stage} is hidden.")


def planning(section: Section) -> Iterator[Remark]:
    """What the backends must do again whenever lengths change."""
    times = [(name, time) for _, name, row in section.timed if (time := plan_time(row))]
    if texts := spans(times):
        yield Remark(f"Planning for new lengths is not in these times: {fmt.listed(texts, 6)}.")


def spans(times: Sequence[tuple[str, float]]) -> list[str]:
    """For each backend, its name and the range of its times."""
    by_name = {k: [t for _, t in pairs] for k, pairs in grouped(times, lambda p: p[0]).items()}
    ends = {name: map(fmt.duration, (min(each), max(each))) for name, each in by_name.items()}
    return [f"{name} {fmt.span(*pair)}" for name, pair in ends.items()]


def limits(section: Section) -> Iterator[Remark]:
    """How close the best backends come to what the hardware can do."""
    best = _best(section)
    if rated := [(row["roofline_pct"], case) for case, row in best if row["roofline_pct"]]:
        low, case = min(rated, key=lambda pair: pair[0])
        low_text, high_text = fmt.percent(low), fmt.percent(max(share for share, _ in rated))
        text = f"The best backend reaches {fmt.span(low_text, high_text)} of the roofline"
        furthest = f", and is furthest from it at {section.name(case)}"
        text += furthest if low_text != high_text else ""
        if any(share > 105 and case.facets["l2"] == "warm" for share, case in rated):
            text += ". Warm inputs come from the cache, and can beat it"
        elif any(share > 100.5 for share, _ in rated):
            text += ". The roof is a measured copy or matmul, and no hard limit"
        yield Remark(f"{text}.")
    whole = [(case, row) for case, row in best if not has_links(row)]  # each link has its own rate
    if moving := [(row["busbw_gb_s"], case) for case, row in whole if row["busbw_gb_s"]]:
        peak, case = max(moving, key=lambda pair: pair[0])
        where = f" at {section.name(case)}" if section.keys else ""
        yield Remark(f"busbw peaks at {fmt.figure(peak)} GB/s, with {case.ranking[0]}{where}.")


def _best(section: Section) -> list[tuple[CaseResults, Row]]:
    return [(case, case.rows[case.ranking[0]]) for case in section.cases if case.ranking]


def _closeness(cases: Sequence[CaseResults], name: str) -> float:
    """The sum of the best time over this backend's."""
    return sum(r.time(r.ranking[0]) / r.time(name) for r in cases if name in r.ranking)


def _why_no_winner(section: Section) -> str:
    if any(row["shared_gpu"] for _, _, row in section.timed):
        return "the ranks shared a GPU, which checks results but does not time them"
    if not section.has("kind"):
        return "without the kind column, a bound cannot be told from an exact backend"
    return "only bounds and approximate backends have a time"


def _tally(cases: Sequence[CaseResults], wins: Counter[str], shapes: int) -> str:
    ties = [case for case in cases if not case.winner]
    tied = fmt.listed(dict.fromkeys(name for case in ties for name in case.leaders))
    if not wins:
        return f"No backend is clearly fastest: {tied} tie within the noise."
    (first, count), *others = wins.most_common()
    text = f"{first} is fastest"
    if shapes > 1:
        text += " on every shape" if count == shapes else f" on {count:,} of {shapes:,} shapes"
    text += "".join(f", {name} on {number:,}" for name, number in others)
    if ties:
        text += f"; {len(ties):,} {'is a tie' if len(ties) == 1 else 'are ties'}"
    if alone := sum(len(case.ranking) == 1 for case in cases):
        text += f"; on {alone:,}, no other exact backend has a time"
    return f"{text}."


def _margins(section: Section, first: str) -> list[str]:
    """`first` against each other backend, over the shapes that both ran: the baseline first."""
    ratios: dict[str, list[float]] = {}
    for case, name, row in section.timed:
        if name != first and first in case.ranking and is_comparable(row):
            ratios.setdefault(name, []).append(case.time(name) / case.time(first))
    means = {name: geometric_mean(factors) for name, factors in ratios.items()}
    ran = sum(first in case.ranking for case in section.cases)
    texts = []
    kinds = section.kinds
    for name in sorted(means, key=lambda n: (n != section.baseline, kinds[n] != "exact", means[n])):
        kind = f"the {kinds[name]} " if kinds[name] in ("bound", "approximate") else ""
        shapes = f" on {fmt.counted(len(ratios[name]), 'shape')}" if len(ratios[name]) < ran else ""
        level = abs(means[name] - 1) <= RUN_TO_RUN
        margin = "level with" if level else f"{fmt.ratio(means[name])} as fast as"
        texts.append(f"{margin} {kind}{name}{shapes}")
    return texts


def _where(section: Section, cases: Sequence[CaseResults]) -> str:
    """The cases by name, or, if they are many, by what they have in common."""
    if len(cases) <= 2:
        return "; ".join(map(section.name, cases))
    traits, alike = [], section.cases
    for key in section.keys:
        values = list(dict.fromkeys(case.facets.get(key) for case in cases))
        everywhere = {case.facets.get(key) for case in section.cases}
        if len(values) == 1 and values[0] is not None:
            traits.append(fmt.setting(key, values[0]))
            alike = [case for case in alike if case.facets.get(key) == values[0]]
        elif key in section.axes:
            ends = sorted(case.facets[key] for case in cases)
            if any(not ends[0] <= item <= ends[-1] for item in everywhere):
                traits.append(f"{fmt.setting(key, ends[0])} to {fmt.value(key, ends[-1])}")
                alike = [case for case in alike if ends[0] <= case.facets[key] <= ends[-1]]
    if traits:
        among = f" of the {len(alike):,}" if len(alike) > len(cases) else ""
        return f"{len(cases):,}{among} shapes with {', '.join(traits)}"
    return fmt.listed(map(section.name, cases), 2, "; ")
