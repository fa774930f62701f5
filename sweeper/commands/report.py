"""`sweeper report RUN...`: findings, tables and plots from finished or unfinished runs."""

import argparse
from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa

from sweeper.commands import output
from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis import selection, summary
from sweeper.reporting.analysis.cases import Section, sections
from sweeper.reporting.analysis.dispatch import dispatch
from sweeper.reporting.analysis.machines import without_hosts
from sweeper.reporting.render import data, gallery
from sweeper.reporting.rows import complete, records
from sweeper.results.load import join, read
from sweeper.results.schema import Row


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("sweeper report", description="Say who wins where, and how.")
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a run's folder, Parquet file or nccl-tests log")
    add("--baseline", metavar="BACKEND", help="what the speedups are against")
    add("--plots", type=Path, metavar="DIR", help="also save the plots there, as PNG")
    options = output.parse(parser, argv, (*output.FORMATS, "dispatch"))

    tables = read(options.runs, options.collective)
    table = join(tables.values())
    rows = without_hosts(records(table)) if options.no_hosts else records(table)
    notices = list(output.unfinished(rows, *options.runs))
    if options.baseline:
        rows = selection.against(rows, options.baseline)
    rows = selection.where(rows, options.where)

    if options.format in ("csv", "json", "dispatch"):
        output.tell(*notices)
    if options.format == "csv":
        output.write(data.to_csv(rows, list(rows[0] if rows else table.column_names)), options)
    elif options.format == "json":
        output.write(data.to_json(rows), options)
    elif options.format == "dispatch":
        output.write(data.to_json(dispatch(sections(complete(rows)))), options)
    else:
        shown = sections(named := _named(complete(rows), tables))
        notices += [f"Only the rows with {' and '.join(options.where)}."] if options.where else []
        notices += _nothing_to_show(named, shown, options.baseline)
        output.show(summary.document(named, shown, notices), options, shown)

    if options.plots:
        shown = sections(_named(complete(rows), tables))
        with output.writing(options.plots):
            saved, left_out = gallery.save_plots(shown, options.plots)
        more = f"; for the other {left_out:,}, pick rows with --where" if left_out else ""
        output.tell(f"Saved {fmt.counted(saved, 'plot')} in {options.plots}{more}.")
    return 0


def _nothing_to_show(rows: list[Row], shown: list[Section], baseline: str | None) -> Iterator[str]:
    if rows and not shown:
        yield "None of these backends serves these scenarios."
    if baseline and (bare := [part.title for part in shown if part.timed and not part.baseline]):
        yield f"No speedups in {fmt.listed(bare)}: {baseline} has no time there."


def _named(rows: list[Row], tables: Mapping[Path, pa.Table]) -> list[Row]:
    """The rows, with each of several runs called what the command line calls it."""
    names: dict[str, str] = {}
    for path, table in tables.items():
        if len(tables) > 1 and len(runs := table["run_id"].unique().to_pylist()) == 1:
            names[runs[0]] = str(path)
    return [row | {"run_id": names.get(row["run_id"], row["run_id"])} for row in rows]
