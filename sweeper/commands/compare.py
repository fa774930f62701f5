"""`sweeper compare BASE NEW`: the regression gate."""

import argparse
import re
from collections.abc import Sequence
from typing import Any

from sweeper.commands import output, runs
from sweeper.errors import ConfigError
from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis import caveats, comparison, selection
from sweeper.reporting.analysis.changes import compare
from sweeper.reporting.analysis.facets import facets, grid_options
from sweeper.reporting.analysis.gate import Gate
from sweeper.reporting.analysis.machines import hide_hosts
from sweeper.reporting.analysis.selection import Selection
from sweeper.reporting.records import Row, records
from sweeper.reporting.render import data
from sweeper.reporting.report import Comparison
from sweeper.reporting.rows import complete, failures_in_log, is_log
from sweeper.results.load import Run, read


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("sweeper compare", description="Find what changed in speed.")
    parser.epilog = (
        "With no run, it takes the two latest under outputs/; with one, that and the latest."
        " Exits with 1 if a point is slower or no longer ok, or if NEW is the log of a failed test."
        " Exits with 2 if no point matches."
    )
    add = parser.add_argument
    add("base", nargs="?", metavar="BASE", help="a run's folder, Parquet file or nccl-tests log")
    add("new", nargs="?", metavar="NEW", help="the same")
    add("--threshold", default="5%", metavar="PERCENT", help="the least change that counts (5%%)")
    strict = "also fail on a failed row in NEW, and on a point of BASE that NEW lacks"
    add("--strict", action="store_true", help=strict)
    by_name = "match a backend whose options have changed; of a grid, its fastest variant"
    add("--ignore-options", action="store_true", help=by_name)
    options = output.parse(parser, argv, output.FORMATS)

    rules = (options.threshold, options.strict, options.ignore_options)
    gate = judge(options.base, options.new, options.selection, *rules)
    notes = [*gate.failures, *(remark.text for remark in gate.unjudged()), *gate.notices]
    if options.format == "csv":
        output.tell(*notes)
        rows = comparison.records(gate.changes)
        output.write(data.to_csv(rows, list(rows[0])), options)
    elif options.format == "json":
        output.write(data.to_json(_as_json(gate, notes)), options)
    else:
        output.show(Comparison(gate), options)
    return int(not gate.passed)


def judge(
    base: Run | None,
    new: Run | None,
    picked: Selection,
    threshold: str | float,
    strict: bool,
    ignore_options: bool,
) -> Gate:
    least, given = _threshold(str(threshold)), runs.pair(base, new)
    names, sides, notices = [], [], list[str]()
    for run in given:
        name, table = read([run], picked.collective).popitem()
        names.append(name)
        sides.append(complete(records(table)))
        del table
        notices += runs.unfinished(sides[-1], run)
    if picked.no_hosts:
        hide_hosts([*sides[0], *sides[1]])
    in_base, in_new = map(failures_in_log, sides)
    notices += [f"In BASE, {text}" for text in in_base]
    logs = [*map(is_log, sides)]
    for index, rows in enumerate(sides):
        if not logs[index] or all(logs):  # a log has no backend or mode to pick
            sides[index] = selection.where(rows, picked.where)

    changes = compare(sides[0], sides[1], least, ignore_options)
    if not any(change.matched for change in changes):
        raise ConfigError(f"no point of {names[0]} matches one of {names[1]}: {_why(*sides)}")
    notices = [*caveats.on_clocks(changes), *notices, *caveats.on_samples(changes)]
    failures = [f"In NEW, {text}" for text in in_new]
    return Gate(names[0], names[1], changes, least, strict, failures, notices)


def _as_json(gate: Gate, notes: list[str]) -> dict[str, Any]:
    differences = comparison.environment_differences(gate.changes)
    return {
        **{name: getattr(gate, name) for name in ("base", "new", "threshold", "passed", "counts")},
        "notes": notes,
        "environment": {name: {"base": a, "new": b} for name, (a, b) in differences.items()},
        "points": comparison.records(gate.changes),
    }


def _threshold(text: str) -> float:
    """5%, 5 and 0.05 are all five per cent. The report shows the reading."""
    match = re.fullmatch(r"\s*(\d{1,9}\.?\d*|\.\d+)\s*(%?)\s*", text)
    if not match:
        raise ConfigError(f"--threshold {text}: write a percentage, such as 5%")
    number = float(match[1])
    return number / 100 if match[2] or number >= 1 else number


def _why(base: Sequence[Row], new: Sequence[Row]) -> str:
    """The first thing in which the two sides have nothing in common."""
    if not base or not new:
        return f"{'NEW' if base else 'BASE'} has no rows"
    before, now = ({(r["shape_id"], grid_options(r)[0]) for r in rows} for rows in (base, new))
    logged = is_log(base) or is_log(new)
    if before & now and not logged:
        return "their backends' options differ. --ignore-options matches them all the same"
    names = ("scenario", "backend")
    sides = [[{k: row[k] for k in names} | facets(row) for row in rows] for rows in (base, new)]
    for key in ("scenario", "world_size", "size_bytes") if logged else sides[0][0] | sides[1][0]:
        ours, theirs = (dict.fromkeys(fmt.value(key, p.get(key)) for p in side) for side in sides)
        if key != "label" and not ours.keys() & theirs.keys():
            values = f"BASE has {fmt.listed(ours)} and NEW has {fmt.listed(theirs)}"
            return fmt.plain(f"for {fmt.title(key)}, {values}")
    return "they differ in their shapes or in their backends' options"
