"""What failed, did not run or carries a warning, folded into few remarks."""

import re
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from sweeper.report import formatting as fmt
from sweeper.report.analysis.cases import Entry, Section
from sweeper.report.document import Remark, Tone
from sweeper.report.rows import grouped, interval, is_comparable
from sweeper.results.schema import FAILED, Row

_SLOW_RANK = 1.25  # times the next slowest
_MOST_WARNINGS = 5
_MOST_DETAILS = 5


def missing(section: Section) -> Iterator[Remark]:
    """One remark for each backend and each status but `ok`. Backends with the same one share it."""

    def likeness(pair: tuple[str, Remark]) -> tuple[str, str]:
        family, is_variant, _ = pair[0].partition("[")  # one variant's detail stands for its grid's
        return pair[1].text, family if is_variant else pair[1].detail

    for alike in grouped(_missing(section), likeness).values():
        remark = alike[0][1]
        yield replace(remark, text=f"{fmt.listed((name for name, _ in alike), 12)}: {remark.text}")


def _missing(section: Section) -> Iterator[tuple[str, Remark]]:
    entries = (entry for entry in section.entries() if entry.row["status"] != "ok")
    groups = grouped(entries, lambda entry: (entry.backend, entry.row["status"]))
    for name, status in sorted(groups, key=lambda key: key[1] not in FAILED):
        group = groups[name, status]
        planned = sum(name in case.rows for case in section.cases)
        if len(group) == planned:
            where = f" on all {planned:,} shapes" if planned > 1 and status in FAILED else ""
        elif len(group) == 1:
            where = f" at {section.name(group[0].case)}"
        else:
            where = f" on {len(group):,} of {planned:,} shapes"
        reasons = grouped(group, lambda entry: _pattern(fmt.first_line(entry.row["reason"])))
        reason = fmt.first_line(group[0].row["reason"])
        others = f" (and {fmt.counted(len(reasons) - 1, 'other reason')})" * (len(reasons) > 1)
        text = f"{status}{where}{': ' if reason else ''}{reason}{others}"
        tone: Tone = "bad" if status in FAILED else "faint"
        examples = [_detail(section, alike[0]) for alike in reasons.values()][:_MOST_DETAILS]
        yield name, Remark(text, tone, "\n\n".join(examples) if tone == "bad" or others else "")


def warnings(section: Section) -> Iterator[Remark]:
    """One remark for all the warnings of a kind."""
    warned = [(text, entry) for entry in section.entries() for text in entry.row["warnings"] or ()]
    groups = sorted(grouped(warned, lambda item: _kind(item[0])).values(), key=len, reverse=True)
    for group in groups[:_MOST_WARNINGS]:
        text, (case, name, _) = group[0]
        if len(group) == 1:
            where = f"{name} at {section.name(case)}" if section.keys else name
        else:
            backends = fmt.listed(dict.fromkeys(entry.backend for _, entry in group), 3)
            alike = "" if all(other == text for other, _ in group) else "this or the like on "
            where = f"{alike}{len(group):,} rows of {backends}"
        yield Remark(f"Warning: {text} ({where})", "warn")
    if rest := sum(map(len, groups[_MOST_WARNINGS:])):
        yield Remark(f"{fmt.counted(rest, 'more warning')}: see the warnings column.", "warn")


def slow_ranks(section: Section) -> Iterator[Remark]:
    lagging = [(*slow, entry) for entry in section.timed if (slow := _slow_rank(entry.row))]
    groups = sorted(grouped(lagging, lambda item: item[0]).values(), key=len, reverse=True)
    for group in groups[:3]:
        rank, factor, (case, name, _) = max(group, key=lambda item: item[1])
        where = f"{name} at {section.name(case)}" if section.keys else name
        rows = f"{len(group):,} of {fmt.counted(len(section.timed), 'row')}"
        slower = f"{'up to ' if group[1:] else ''}{fmt.ratio(factor)} the others' time"
        yield Remark(f"Slow rank: rank {rank} lags in {rows}, at {slower} ({where}).", "warn")


def _slow_rank(row: Row) -> tuple[int, float] | None:
    """The rank that is behind all others by more than the noise, and its time over theirs."""
    times = row["median_us_by_rank"] or []
    if len(times) < 2 or not is_comparable(row) or not all(times):
        return None
    *others, slowest = sorted(times)
    low, high = interval(row)
    if slowest < _SLOW_RANK * others[-1] or slowest - others[-1] < min(high - low, slowest / 2):
        return None
    return times.index(slowest), slowest / median(others)


def _kind(warning: str) -> str:
    """A warning's words up to the colon, but for the ranks that it may start with."""
    return _pattern(re.sub(r"^ranks? [\d, ]+: ", "", warning).partition(":")[0])


def _pattern(text: str) -> str:
    return re.sub(r"\d[\d.,]*(e[-+]?\d+)?", "#", text)


def _detail(section: Section, entry: Entry) -> str:
    command = entry.row["rerun"] and f"$ {entry.row['rerun']}"
    return "\n".join(filter(None, (section.name(entry.case), entry.row["reason"], command)))
