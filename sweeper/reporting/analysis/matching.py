"""Which rows of two runs are held against each other."""

from collections.abc import Iterator, Sequence

from sweeper.errors import ConfigError
from sweeper.reporting.analysis.facets import grid_options
from sweeper.reporting.records import Row
from sweeper.reporting.rows import grouped, is_log, is_only_checked, is_timed
from sweeper.results.schema import FAILED

Pair = tuple[Row, Row]


def pairs(base: Sequence[Row], new: Sequence[Row]) -> list[Pair]:
    if is_log(base):
        return [(old, row) for row, old in _against_log(new, base)]
    return _against_log(base, new) if is_log(new) else _by_point(base, new)


def across_options(
    base: Sequence[Row], new: Sequence[Row]
) -> Iterator[tuple[list[Pair], list[Row]]]:
    """For each backend and shape whose variants differ between the runs: more pairs, and its rows.

    The two sides' fastest variants are a pair. A new variant that fails is held against BASE's too.
    """
    before, now = (
        grouped(rows, lambda r: (r["shape_id"], grid_options(r)[0])) for rows in (base, new)
    )
    for key in (key for key in now if key in before and key[0]):
        old_ids = {row["point_id"] for row in before[key]}
        if old_ids != {row["point_id"] for row in now[key]}:
            old, best = min(before[key], key=_rank), min(now[key], key=_rank)
            failed = (r for r in now[key] if r["status"] in FAILED and r["point_id"] not in old_ids)
            rows = [best, *(row for row in failed if row is not best)]
            yield (
                [(old, r) for r in rows if r["point_id"] != old["point_id"]],
                before[key] + now[key],
            )


def _rank(row: Row) -> tuple[bool, bool, float]:
    """The fastest comes first, then one that was only checked."""
    return not is_timed(row), not is_only_checked(row), row["median_us"] or 0


def _by_point(base: Sequence[Row], new: Sequence[Row]) -> list[Pair]:
    for side, rows in (("BASE", base), ("NEW", new)):
        if not all(row["point_id"] for row in rows):
            raise ConfigError(f"{side} has lost its point_id column, by which points are matched")
        if len({row["point_id"] for row in rows}) < len(rows):
            raise ConfigError(f"{side} holds some points more than once: give one run on each side")
    old = {row["point_id"]: row for row in base}
    return [(old[row["point_id"]], row) for row in new if row["point_id"] in old]


def _against_log(rows: Sequence[Row], log: Sequence[Row]) -> list[Pair]:
    """Each row with the log's line of the same collective, ranks and size.

    nccl-tests times the library's own collective, so of several backends only the baseline is
    matched. Of several lines, those of the same type and operation count, and of them the median.
    """

    def key(row: Row) -> tuple[object, ...]:
        return row["scenario"], row["world_size"], row.get("size_bytes")

    lines = grouped(log, key)
    with_baseline = {row["scenario"] for row in rows if row["backend"] == row["baseline"]}
    matched = []
    for row in rows:
        is_wanted = row["backend"] == row["baseline"] or row["scenario"] not in with_baseline
        if is_wanted and key(row) in lines:
            alike = lines[key(row)]
            alike = [line for line in alike if line["redop"] == row.get("redop", "sum")] or alike
            alike = [line for line in alike if line["dtype"] == row["dtype"]] or alike
            alike = sorted(alike, key=lambda line: line["median_us"] or 0)
            matched.append((row, alike[len(alike) // 2] if is_timed(alike[0]) else alike[0]))
    return matched
