"""`sweeper compare BASE NEW`: the regression gate."""

import argparse
import re
from collections import Counter
from collections.abc import Sequence

from sweeper.commands import output
from sweeper.errors import ConfigError
from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis import comparison, selection
from sweeper.reporting.analysis.cases import facets
from sweeper.reporting.analysis.changes import FAILING, compare, is_log
from sweeper.reporting.analysis.machines import without_hosts
from sweeper.reporting.render import data
from sweeper.reporting.rows import complete, failures_in_log, records
from sweeper.results.load import load
from sweeper.results.schema import Row


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("sweeper compare", description="Find what changed in speed.")
    parser.epilog = (
        "Exits with 1 if a point is slower or no longer ok, or if NEW is the log of a failed test."
        " Exits with 2 if no point matches."
    )
    add = parser.add_argument
    add("base", metavar="BASE", help="a run's folder, a Parquet file or an nccl-tests log")
    add("new", metavar="NEW", help="the same")
    add("--threshold", default="5%", metavar="PERCENT", help="the least change that counts (5%%)")
    options = output.parse(parser, argv, output.FORMATS)
    threshold = _threshold(options.threshold)

    runs = (options.base, options.new)
    stored = [records(load(run, collective=options.collective)) for run in runs]
    if options.no_hosts:
        both = without_hosts([*stored[0], *stored[1]])
        stored = [both[: len(stored[0])], both[len(stored[0]) :]]
    notices = [*output.unfinished(stored[0], runs[0]), *output.unfinished(stored[1], runs[1])]
    sides = list(map(complete, stored))
    in_base, in_new = map(failures_in_log, sides)
    notices += [f"In BASE, {text}" for text in in_base]
    failures = [f"In NEW, {text}" for text in in_new]
    for index, rows in enumerate(stored):  # a log has no backend or mode to pick
        if options.where and (not is_log(sides[index]) or is_log(sides[1 - index])):
            sides[index] = complete(selection.where(rows, options.where))
    changes = compare(sides[0], sides[1], threshold)
    if not any(change.matched for change in changes):
        raise ConfigError(f"no point of {runs[0]} matches one of {runs[1]}: {_why(*sides)}")

    notices = [*comparison.clocks(changes), *notices, *comparison.caveats(changes)]
    if options.format == "csv":
        output.tell(*failures, *notices)
        rows = comparison.records(changes)
        output.write(data.to_csv(rows, list(rows[0])), options)
    elif options.format == "json":
        differences = comparison.environment_differences(changes)
        content = {"base": options.base, "new": options.new, "threshold": threshold}
        content["counts"] = Counter(change.verdict for change in changes)
        content["notes"] = failures + notices
        content["environment"] = {k: {"base": a, "new": b} for k, (a, b) in differences.items()}
        content["points"] = comparison.records(changes)
        output.write(data.to_json(content), options)
    else:
        title = f"{options.new} against {options.base}"
        output.show(comparison.document(changes, title, threshold, notices, failures), options)
    return int(bool(failures) or any(change.verdict in FAILING for change in changes))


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
    names = ("scenario", "backend")
    sides = [[{k: row[k] for k in names} | facets(row) for row in rows] for rows in (base, new)]
    logged = is_log(base) or is_log(new)
    for key in ("scenario", "world_size", "size_bytes") if logged else sides[0][0] | sides[1][0]:
        ours, theirs = (dict.fromkeys(fmt.value(key, p.get(key)) for p in side) for side in sides)
        if key != "label" and not ours.keys() & theirs.keys():
            values = f"BASE has {fmt.listed(ours)} and NEW has {fmt.listed(theirs)}"
            return fmt.plain(f"for {fmt.title(key)}, {values}")
    return "they differ in their shapes or in their backends' options"
