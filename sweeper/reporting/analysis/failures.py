"""What failed, did not run or carries a warning, folded into few remarks."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.cases import Entry, Section
from sweeper.reporting.analysis.machines import rank_name
from sweeper.reporting.document import Remark, Tone
from sweeper.reporting.records import Row
from sweeper.reporting.rows import grouped, has_links, interval, is_comparable
from sweeper.results.later_columns import later_column
from sweeper.results.nccl_log import TEST_FAILED
from sweeper.results.schema import FAILED

_SLOW_RANK = 1.25  # times the next slowest
_MOST_WARNINGS = 5
_MOST_DETAILS = 5
_MOST_LINES = 12  # of one reason
_RETRIED = "tried again in a fresh worker"
_LATE = re.compile(r"rank (\d+) is late(.*)")


def missing(section: Section) -> Iterator[Remark]:
    """One remark for each backend and each status but `ok`. Backends with the same one share it."""

    def likeness(pair: tuple[str, Remark]) -> tuple[str, str]:
        family, is_variant, _ = pair[0].partition("[")  # one variant's detail stands for its grid's
        return pair[1].text, family if is_variant else pair[1].detail

    for alike in grouped(_missing(section), likeness).values():
        lines = [line for _, remark in alike for line in remark.lines]
        remark = replace(alike[0][1], lines=lines)
        yield replace(remark, text=f"{fmt.listed((name for name, _ in alike), 12)}: {remark.text}")


def diagnosis(row: Row) -> list[str]:
    """The lines after the first, in which a `wrong` row says where and on which inputs."""
    lines = (row["reason"] or "").strip().splitlines()[1:] if row["status"] == "wrong" else []
    return [line.strip() for line in lines if line.strip()][:_MOST_LINES]


def printed(row: Row) -> list[str]:
    """The last lines that a failed row's backend printed, and the log that has the others."""
    lines = [f"printed: {line}" for line in later_column(row, "log_tail") or ()]
    return lines + [f"log: {file}" for file in filter(None, [later_column(row, "log_file")])]


def fault(row: Row) -> tuple[str, ...]:
    """What like failures share: their first line and the inputs that exposed them, less numbers."""
    inputs = (line for line in diagnosis(row) if line.startswith("inputs:"))
    return tuple(map(_pattern, (fmt.first_line(row["reason"]), *inputs)))


def _missing(section: Section) -> Iterator[tuple[str, Remark]]:
    entries = (entry for entry in section.entries() if entry.row["status"] != "ok")
    groups = grouped(entries, lambda entry: (entry.backend, entry.row["status"]))
    explained: set[tuple[str, tuple[str, ...]]] = set()  # one variant's lines stand for its grid's
    for name, status in sorted(groups, key=lambda key: key[1] not in FAILED):
        group = groups[name, status]
        planned = sum(name in case.rows for case in section.cases)
        if len(group) == planned:
            where = f" on all {planned:,} shapes" if planned > 1 and status in FAILED else ""
        elif len(group) == 1:
            where = f" at {section.name(group[0].case)}"
        else:
            where = f" on {len(group):,} of {planned:,} shapes"
        reasons = grouped(group, lambda entry: fault(entry.row))
        reason = fmt.first_line(group[0].row["reason"])
        others = f" (and {fmt.counted(len(reasons) - 1, 'other reason')})" * (len(reasons) > 1)
        text = f"{status}{where}{': ' if reason else ''}{reason}{others}"
        tone: Tone = "bad" if status in FAILED else "faint"
        examples = [_detail(section, alike[0]) for alike in reasons.values()][:_MOST_DETAILS]
        lines, family = [], name.partition("[")[0]
        for kind, (entry, *_) in reasons.items():
            if status == "wrong" and (family, kind) not in explained:
                explained.add((family, kind))
                lines += _example(section, entry, group)
        if (family, (status,)) not in explained:
            explained.add((family, (status,)))
            lines += printed(group[0].row)
        detail = "\n\n".join(examples) if tone == "bad" or others else ""
        yield name, Remark(text, tone, detail, lines)


def _example(section: Section, entry: Entry, group: list[Entry]) -> list[str]:
    """The diagnosis of one of `group`. The remark itself quotes the first line of the first."""
    lines, is_first = diagnosis(entry.row), entry is group[0]
    if len(group) == 1 or (is_first and not lines):
        return lines
    opening = "" if is_first else f" {fmt.first_line(entry.row['reason'])}"
    return [f"at {section.name(entry.case)}:{opening}", *lines]


def retries(section: Section) -> Iterator[Remark]:
    """One remark for the points that were tried again, with an example of each cause."""
    retried = [(text, entry) for text, entry in _warned(section) if text.startswith(_RETRIED)]
    if not retried:
        return
    backends = fmt.listed(dict.fromkeys(entry.backend for _, entry in retried), 3)
    statuses = Counter(entry.row["status"] for _, entry in retried)
    ends = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
    lines = []
    for (text, entry), *_ in grouped(retried, lambda item: _pattern(item[0])).values():
        if cause := text.removeprefix(_RETRIED).lstrip(":;,. "):
            lines.append(f"{section.place(entry)}: {cause}")
    text = f"Warning: {_RETRIED}: {fmt.counted(len(retried), 'row')} of {backends} (then {ends})"
    yield Remark(text, "warn", lines=lines[:_MOST_DETAILS])


def warnings(section: Section) -> Iterator[Remark]:
    """One remark for all the warnings of a kind."""
    warned = [
        (text, entry)
        for text, entry in _warned(section)
        if not text.startswith((_RETRIED, TEST_FAILED)) and not _LATE.match(text)
    ]
    groups = sorted(grouped(warned, lambda item: _kind(item[0])).values(), key=len, reverse=True)
    for group in groups[:_MOST_WARNINGS]:
        text, first = group[0]
        if len(group) == 1:
            where = section.place(first)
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
        rank, factor, worst = max(group, key=lambda item: item[1])
        name, where = rank_name(worst.row, rank), section.place(worst)
        rows = f"{len(group):,} of {fmt.counted(len(section.timed), 'row')}"
        slower = f"{'up to ' if group[1:] else ''}{fmt.ratio(factor)} the others' time"
        yield Remark(f"Slow rank: {name} lags in {rows}, at {slower} ({where}).", "warn")


def late_ranks(section: Section) -> Iterator[Remark]:
    late = [(match, entry) for text, entry in _warned(section) if (match := _LATE.match(text))]
    for (match, entry), *others in grouped(late, lambda item: item[0][1]).values():
        more = f", and {fmt.counted(len(others), 'more row')}" if others else ""
        who = rank_name(entry.row, int(match[1]))
        yield Remark(f"Warning: {who} is late{match[2]} ({section.place(entry)}{more})", "warn")


def _warned(section: Section) -> list[tuple[str, Entry]]:
    return [(text, entry) for entry in section.entries() for text in entry.row["warnings"] or ()]


def _slow_rank(row: Row) -> tuple[int, float] | None:
    """The rank that is behind all others by more than the noise, and its time over theirs."""
    times = row["median_us_by_rank"] or []
    if len(times) < 2 or not is_comparable(row) or not all(times) or has_links(row):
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
    name = section.name(entry.case)
    command = entry.row["rerun"] and f"$ {entry.row['rerun']}"
    return "\n".join(filter(None, (name, entry.row["reason"], *printed(entry.row), command)))
