"""`sweeper report RUN...`: findings, tables and plots from finished or unfinished runs."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from sweeper.commands import output
from sweeper.report import formatting as fmt
from sweeper.report.analysis import selection, summary
from sweeper.report.analysis.cases import Section, sections
from sweeper.report.analysis.dispatch import dispatch
from sweeper.report.analysis.rows import complete, records
from sweeper.report.render import data, gallery
from sweeper.results.load import join, read, unfinished
from sweeper.results.schema import Row


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "sweeper report", description="Say who wins where, and by how much."
    )
    add = parser.add_argument
    add(
        "runs", nargs="+", metavar="RUN", help="a run's folder, a Parquet file or an nccl-tests log"
    )
    add("--baseline", metavar="BACKEND", help="what the speedups are against")
    add("--plots", type=Path, metavar="DIR", help="also save the plots there, as PNG")
    options = output.parse(parser, argv, (*output.FORMATS, "dispatch"))

    tables = read(options.runs, options.collective)
    frame = join(tables.values())
    notices = unfinished(frame, *options.runs)
    if options.baseline:
        frame = selection.against(frame, options.baseline)
    frame = selection.where(frame, options.where)

    if options.format in ("csv", "json", "dispatch"):
        for notice in notices:
            output.tell(notice)
    if options.format == "csv":
        output.write(data.to_csv(records(frame), list(frame.columns)), options)
    elif options.format == "json":
        output.write(data.to_json(records(frame)), options)
    elif options.format == "dispatch":
        output.write(data.to_json(dispatch(sections(complete(frame)))), options)
    else:
        rows = _named(complete(frame), tables)
        shown = sections(rows)
        notices += [f"Only the rows with {' and '.join(options.where)}."] if options.where else []
        notices += _nothing_to_show(rows, shown, options.baseline)
        output.show(summary.document(rows, shown, notices), options, shown)

    if options.plots:
        with output.writing(options.plots):
            saved, left_out = gallery.save_plots(
                sections(_named(complete(frame), tables)), options.plots
            )
        more = f"; for the other {left_out:,}, pick rows with --where" if left_out else ""
        output.tell(f"Saved {fmt.counted(saved, 'plot')} in {options.plots}{more}.")
    return 0


def _nothing_to_show(
    rows: Sequence[Row], shown: Sequence[Section], baseline: str | None
) -> Iterator[str]:
    if rows and not shown:
        yield "None of these backends serves these scenarios."
    if baseline and (bare := [part.title for part in shown if part.timed and not part.baseline]):
        yield f"No speedups in {fmt.listed(bare)}: {baseline} has no time there."


def _named(rows: list[Row], tables: Mapping[Path, pa.Table]) -> list[Row]:
    """The rows, with each of several runs called what the command line calls it."""
    names: dict[str, str] = {}
    for path, table in tables.items():
        if len(tables) > 1:
            runs = table["run_id"].unique().to_pylist()
            names |= {run: str(path) if len(runs) == 1 else run for run in runs}
    return [row | {"run_id": names.get(row["run_id"], row["run_id"])} for row in rows]
