"""The summary over all scenarios, with which a report of several opens."""

from collections.abc import Sequence
from statistics import geometric_mean

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis import findings, links, omissions
from sweeper.reporting.analysis.cases import Section
from sweeper.reporting.document import Cell, Column, Part, Table
from sweeper.results.schema import FAILED

_COLUMNS = [
    Column("scenario", numeric=False),
    Column("shapes"),
    Column("fastest most often", numeric=False),
    Column("wins"),
    Column("ties"),
    Column("speedup", "vs next best"),
    Column("failed", "rows"),
]
_LEGEND = "speedup: over the fastest other backend on each shape, as a geometric mean"
_PARTIAL = "! part of the model is left out: see that scenario"


def parts(sections: Sequence[Section]) -> list[Part]:
    """With one section, its own findings are the summary."""
    if len(sections) < 2:
        return []
    slow = (remark for one in sections for remark in links.findings(links.fabrics(one)))
    lines = [*map(_line, sections)]
    legend = [_LEGEND, *[_PARTIAL] * any(line[0].mark for line in lines)]
    table = Table("", _COLUMNS, lines, legend="   ".join(legend))
    return [Part("Summary", findings=[one for one in slow if one.tone == "bad"], tables=[table])]


def _line(section: Section) -> list[Cell]:
    failed = sum(row["status"] in FAILED for row in section.rows)
    mark = "!" * any(omissions.of_rows(section.rows))
    cells = [Cell(section.title, mark=mark, is_whole=True), Cell(f"{len(section.cases):,}")]
    return [*cells, *_best(section), Cell(f"{failed:,}", "bad" if failed else "faint")]


def _best(section: Section) -> list[Cell]:
    blank = [Cell("-", "faint")] * 3
    if (name := findings.best(section)) is None:
        return [Cell("checked, not timed" if section.checked else "-", "faint"), *blank]
    raced = [case for case in section.cases if name in case.ranking and case.ranking[1:]]
    if not raced:
        return [Cell(f"{name}, unopposed", is_whole=True), *blank]
    wins = sum(case.winner == name for case in section.cases)
    ties = sum(name in case.leaders for case in section.cases) - wins
    ratios = (case.time(case.ranking[case.ranking[0] == name]) / case.time(name) for case in raced)
    figures = (f"{wins:,}", f"{ties:,}", fmt.ratio(geometric_mean(ratios)))
    return [Cell(name if wins else f"{name}, in a tie", is_whole=True), *map(Cell, figures)]
