"""`sweeper report RUN...`: findings, tables and plots from finished or unfinished runs."""

import argparse
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from sweeper.commands import output, runs
from sweeper.errors import ConfigError, unknown
from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis import history, selection, summary
from sweeper.reporting.analysis.cases import Section, sections
from sweeper.reporting.analysis.dispatch import dispatch
from sweeper.reporting.analysis.history import series
from sweeper.reporting.analysis.machines import hide_hosts
from sweeper.reporting.analysis.selection import Selection
from sweeper.reporting.records import Row, records
from sweeper.reporting.render import data, gallery
from sweeper.reporting.report import Report, writing
from sweeper.reporting.rows import complete
from sweeper.results.load import Run, join, read
from sweeper.targets import user_path


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("sweeper report", description="Say who wins where, and how.")
    add = parser.add_argument
    kinds = "a run's folder, Parquet file or nccl-tests log; by default the latest under outputs/"
    add("runs", nargs="*", default=[], metavar="RUN", help=kinds)
    add("--by", choices=["run"], help="a column for each run; RUN may then be a folder of runs")
    add("--baseline", metavar="BACKEND", help="what the speedups are against")
    add("--plots", type=Path, metavar="DIR", help="also save the plots there, as PNG")
    options = output.parse(parser, argv, (*output.FORMATS, "dispatch"))
    if options.by and options.format == "dispatch":
        raise ConfigError("a dispatch table has an entry for each run already: leave --by out")

    source = Source(options.runs, options.selection, options.baseline, options.by)
    if options.format in ("csv", "json", "dispatch"):
        output.tell(*source.notices)
        output.write(_for_programs(source, options.format), options)
    else:
        output.show(source.report(), options)
    if options.plots:
        with writing(options.plots):
            saved, left_out = gallery.save_plots(source.subjects, options.plots)
        more = f"; for the other {left_out:,}, pick rows with --where" if left_out else ""
        output.tell(f"Saved {fmt.counted(saved, 'plot')} in {options.plots}{more}.")
    return 0


class Source:
    """The rows that a report is made of."""

    def __init__(
        self, given: Sequence[Run], picked: Selection, baseline: str | None, by: str | None
    ) -> None:
        if by not in (None, "run"):
            raise unknown("value", by, ["run"], "by")
        if by and baseline:
            raise ConfigError("--by run shows times, and no speedups: leave --baseline out")
        self.is_by_run, self._where, self._baseline = bool(by), picked.where, baseline
        named = _runs_to_line_up(given) if by else given or runs.own(1, "name one")[-1:]
        self.notices = [] if given or by else [f"This is the latest run, {named[0]}."]
        tables = read(named, picked.collective)
        ids = {name: table["run_id"].unique().to_pylist() for name, table in tables.items()}
        self._names = {own[0]: name for name, own in ids.items() if len(own) == 1 < len(ids)}
        table = join(tables.values())
        del tables
        self.columns, rows = table.column_names, records(table)
        if picked.no_hosts:
            hide_hosts(rows)
        self.notices += runs.unfinished(rows, *named)
        if baseline:
            selection.set_baseline(rows, baseline)
        self.stored = selection.where(rows, picked.where)

    @cached_property
    def rows(self) -> list[Row]:
        """It changes `stored`: each of several runs is called what the command line calls it."""
        for row in complete(self.stored):
            row["run_id"] = self._names.get(row["run_id"], row["run_id"])
        return self.stored

    @cached_property
    def runs(self) -> list[series.Run]:
        return series.runs_of(self.rows)

    @cached_property
    def histories(self) -> list[series.History]:
        return series.histories(self.runs)

    @cached_property
    def sections(self) -> list[Section]:
        return sections(self.rows)

    @property
    def subjects(self) -> Sequence[gallery.Subject]:
        return self.histories if self.is_by_run else self.sections

    def report(self) -> Report:
        notices = [*self.notices, *self._on_what_is_shown()]
        if self.is_by_run and self.rows:
            return Report(history.document(self.runs, self.histories, notices), self.subjects)
        return Report(summary.document(self.rows, self.sections, notices), self.subjects)

    def _on_what_is_shown(self) -> Iterator[str]:
        if self._where:
            yield f"Only the rows with {' and '.join(self._where)}."
        if self.rows and not self.subjects:
            yield "None of these backends serves these scenarios."
        if self._baseline and (
            bare := [s.title for s in self.sections if s.timed and not s.baseline]
        ):
            yield f"No speedups in {fmt.listed(bare)}: {self._baseline} has no time there."


def _runs_to_line_up(given: Sequence[Run]) -> list[Run]:
    """A folder stands for the runs in it."""
    named: list[Run] = []
    for run in given or runs.own(1, "name some"):
        inner = runs.within(user_path(run)) if isinstance(run, str | os.PathLike) else []
        named += inner or [run]
    return named


def _for_programs(source: Source, form: str) -> str:
    if form == "dispatch":
        return data.to_json(dispatch(sections(complete(source.stored))))
    rows = history.records(source.runs, source.histories) if source.is_by_run else source.stored
    columns = list(rows[0]) if rows else source.columns
    return data.to_csv(rows, columns) if form == "csv" else data.to_json(rows)
