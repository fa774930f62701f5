"""Puts findings and tables together into the report on a set of rows."""

from collections.abc import Sequence

from sweeper.report import formatting as fmt
from sweeper.report.analysis import failures, findings, grids, provenance, tables
from sweeper.report.analysis.cases import Section
from sweeper.report.analysis.crossovers import crossovers
from sweeper.report.document import Document, Part, Remark, Table
from sweeper.report.rows import grouped, is_served
from sweeper.results.schema import Row


def document(rows: Sequence[Row], sections: list[Section], notices: Sequence[str] = ()) -> Document:
    """A part for each section, then the environment."""
    parts = [_part(section) for section in sections]
    if rows and (environment := provenance.environment(rows)).lines:
        parts.append(Part("Environment", tables=[environment]))
    scenarios = dict.fromkeys(row["scenario"] for row in rows)
    title = f"{len(scenarios)} scenarios" if len(scenarios) > 2 else " and ".join(scenarios)
    title = title or "No rows yet"
    if devices := dict.fromkeys(row["device_name"] for row in rows if row["device_name"]):
        title += f" on {fmt.listed(devices)}"
    return Document(title, _subtitle(rows), parts, [Remark(text, "warn") for text in notices])


def brief(section: Section) -> Part:
    """What is worth a look straight after a sweep."""
    remarks = [*findings.winners(section), *crossovers(section, most=2)]
    shown = [*_tables(section), *(table.head(10) for table in grids.rankings(section))]
    return Part(section.title, fmt.settings(section.common), remarks + _failures(section), shown)


def _part(section: Section) -> Part:
    remarks = [*findings.winners(section), *findings.exceptions(section), *crossovers(section)]
    remarks += [*findings.stage_shares(section), *findings.limits(section), *_failures(section)]
    overall = tables.overall(section.condensed)
    shown = [*filter(None, [overall]), *_tables(section), *grids.rankings(section)]
    return Part(section.title, fmt.settings(section.common), remarks, shown)


def _failures(section: Section) -> list[Remark]:
    return [*failures.slow_ranks(section), *failures.missing(section), *failures.warnings(section)]


def _tables(section: Section) -> list[Table]:
    makers = (tables.times, tables.cold_over_warm, tables.stages)
    return [table for make in makers if (table := make(section.condensed))]


def _subtitle(rows: Sequence[Row]) -> str:
    statuses = grouped(filter(is_served, rows), lambda row: row["status"])
    counts = ", ".join(f"{len(group):,} {status}" for status, group in statuses.items())
    started = [row["started_at"] for row in rows if row["started_at"]]
    when = f"{min(started):%Y-%m-%d %H:%M} UTC" if started else ""
    return "; ".join(filter(None, (counts, when)))
