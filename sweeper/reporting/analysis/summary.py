"""Puts findings and tables together into the report on a set of rows."""

from collections.abc import Iterator, Sequence

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis import (
    checks,
    failures,
    findings,
    grids,
    links,
    machines,
    omissions,
    overview,
    provenance,
    sequence_parallel,
    step,
    tables,
)
from sweeper.reporting.analysis.cases import Section, sections
from sweeper.reporting.analysis.crossovers import crossovers
from sweeper.reporting.document import Document, Part, Remark, Table
from sweeper.reporting.records import Row
from sweeper.reporting.rows import failures_in_log, grouped, is_served, is_timed
from sweeper.results.later_columns import overlapped
from sweeper.results.terms import terms_of


def document(rows: Sequence[Row], shown: list[Section], notices: Sequence[str] = ()) -> Document:
    """The answer of a step or a summary, a part for each section, then the environment."""
    answer = step.parts(rows)
    parts = [
        *(answer or overview.parts(shown)),
        *sequence_parallel.parts(shown),
        *map(_part, shown),
    ]
    if rows and (environment := provenance.environment(rows)).lines:
        where = [environment, *filter(None, [machines.table(rows)])]
        parts.append(Part("Environment", tables=where))
    return Document(title(rows, bool(answer)), _subtitle(rows), parts, warnings(rows, notices))


def title(rows: Sequence[Row], is_step: bool = False) -> str:
    scenarios = dict.fromkeys(row["scenario"] for row in rows)
    text = f"{len(scenarios)} scenarios" if len(scenarios) > 2 else " and ".join(scenarios)
    text = "step" if is_step else text or "No rows yet"
    devices = dict.fromkeys(row["device_name"] for row in rows if row["device_name"])
    return f"{text} on {fmt.listed(devices)}" if devices else text


def warnings(rows: Sequence[Row], notices: Sequence[str]) -> list[Remark]:
    """Those that bear on the whole report."""
    failed = [Remark(text, "bad") for text in failures_in_log(rows)]
    return failed + [Remark(text, "warn") for text in (*notices, *_mixed_clocks(rows))]


def brief(rows: Sequence[Row]) -> list[Part]:
    """What is worth a look straight after a sweep. Of a step's rows, only what went wrong."""
    parts = step.parts(rows)
    is_summed = grouped(rows, lambda row: bool(parts and terms_of(row)))
    for section in sections(is_summed.get(True, [])):
        said = (r for r in _failures(section) if r.tone != "faint" and "lossy: " not in r.text)
        if remarks := list(said):
            parts.append(Part(section.title, findings=remarks))
    others = sections(is_summed.get(False, []))
    return [*parts, *map(_brief, others), *sequence_parallel.parts(others)]


def _brief(section: Section) -> Part:
    linked = links.fabrics(section)
    remarks = [*links.findings(linked), *findings.winners(section), *crossovers(section, most=2)]
    remarks += [*findings.planning(section.condensed), *checks.outcome(section)]
    remarks += omissions.of_rows(section.rows)
    shown = [*_tables(section), *(table.head(10) for table in grids.rankings(section))]
    shown += links.tables(linked)[-2:]
    remarks += _failures(section)
    return Part(section.title, fmt.settings(section.common), remarks, shown, [section.baseline])


def _part(section: Section) -> Part:
    linked = links.fabrics(section)
    remarks = [*omissions.of_rows(section.rows), *links.findings(linked)]
    remarks += [*findings.winners(section), *findings.exceptions(section), *crossovers(section)]
    remarks += [
        *findings.stage_shares(section),
        *findings.hidden_stages(section),
        *findings.limits(section),
    ]
    remarks += [
        *findings.planning(section.condensed),
        *checks.outcome(section),
        *_failures(section),
    ]
    overall, planning = tables.overall(section.condensed), tables.planning(section.condensed)
    shown = [*filter(None, [overall, *_tables(section), planning]), *grids.rankings(section)]
    shown += links.tables(linked)
    baselines = section.condensed.baselines
    return Part(section.title, fmt.settings(section.common), remarks, shown, baselines)


def _failures(section: Section) -> list[Remark]:
    makers = (failures.slow_ranks, failures.late_ranks, failures.missing)
    return [
        remark
        for make in (*makers, failures.retries, failures.warnings)
        for remark in make(section)
    ]


def _tables(section: Section) -> list[Table]:
    makers = (tables.times, tables.cold_over_warm, tables.stages)
    return [*filter(None, [*(make(section.condensed) for make in makers), checks.errors(section)])]


def _mixed_clocks(rows: Sequence[Row]) -> Iterator[str]:
    by_scenario = grouped(filter(is_timed, rows), lambda row: row["scenario"])
    mixed = [
        name for name, group in by_scenario.items() if {*map(overlapped, group)} >= {True, False}
    ]
    if mixed:
        yield (
            f"Some times of {fmt.listed(mixed)} are of calls back to back (timing.overlap=true), "
            "and others of calls kept apart. Do not hold one kind against the other."
        )


def _subtitle(rows: Sequence[Row]) -> str:
    statuses = grouped(filter(is_served, rows), lambda row: row["status"])
    counts = ", ".join(f"{len(group):,} {status}" for status, group in statuses.items())
    started = [row["started_at"] for row in rows if row["started_at"]]
    when = f"{min(started):%Y-%m-%d %H:%M} UTC" if started else ""
    return "; ".join(filter(None, (counts, when)))
