"""The report on the changes between two runs."""

from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from typing import Any

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis import omissions
from sweeper.reporting.analysis.changes import Change, sides
from sweeper.reporting.analysis.facets import (
    Facets,
    backend_names,
    distinguishing_keys,
    facets,
    name_plain_rows,
)
from sweeper.reporting.analysis.failures import diagnosis, fault, printed
from sweeper.reporting.analysis.gate import VERDICTS, Gate, tally
from sweeper.reporting.analysis.provenance import provenance
from sweeper.reporting.analysis.tables import key_cells, key_columns
from sweeper.reporting.document import Cell, Column, Document, Lines, Part, Remark, Table, Tone
from sweeper.reporting.records import Row
from sweeper.reporting.rows import POINT_COLUMNS, grouped, is_log, is_timed
from sweeper.results.later_columns import MODEL_COLUMNS, later_column, overlapped
from sweeper.results.nccl_log import BACKEND as LOG
from sweeper.results.schema import FAILED


def document(gate: Gate) -> Document:
    by_scenario = grouped(gate.changes, lambda change: change.row["scenario"])
    parts = [_part(scenario, group) for scenario, group in by_scenario.items()]
    parts.sort(key=lambda part: (not any(r.tone == "bad" for r in part.findings), not part.tables))
    remarks = [*gate.remarks(), *(Remark(text, "warn") for text in gate.notices)]
    if differences := environment_differences(gate.changes):
        columns = [Column(title, numeric=False) for title in ("", "base", "new")]
        lines = [[Cell(x or "-") for x in (name, *both)] for name, both in differences.items()]
        table = Table("", columns, lines)
        parts.append(Part("What differs between the environments", tables=[table]))
        remarks.append(Remark(f"The environments differ in {fmt.listed(differences, 6)}."))
    subtitle = f"threshold {gate.threshold * 100:g}%" + ", strict" * gate.strict
    return Document(f"{gate.new} against {gate.base}", subtitle, parts, remarks, remarks[0])


def records(changes: Sequence[Change]) -> list[Row]:
    """A flat row for each point, for CSV and JSON."""
    parameters = dict.fromkeys(name for change in changes for name in change.row["parameters"])
    return [
        {
            **{name: change.row.get(name) for name in (*POINT_COLUMNS, *parameters)},
            **{k: later_column(change.row, k) for k in MODEL_COLUMNS if k not in parameters},
            "verdict": change.verdict,
            "change": None if change.ratio is None else change.ratio - 1,
            "p_value": change.p_value,
            **{
                f"{side}_{name}": row[name] if row else None
                for name in ("status", "median_us", "reason")
                for side, row in (("base", change.base), ("new", change.new))
            },
            "base_overlap": overlapped(change.base) if change.base else None,
            "new_overlap": overlapped(change.new) if change.new else None,
            "base_point_id": change.base["point_id"] if change.base else None,
        }
        for change in changes
    ]


def environment_differences(changes: Sequence[Change]) -> dict[str, tuple[str | None, str | None]]:
    """Each fact that differs between the matched rows, as the base and the new run have it."""
    both = sides(changes)
    base, new = (provenance(rows, measured=False) for rows in both)
    # A log tells little of its environment, and what it does not tell is no difference.
    names = [n for n in base if n in new] if any(map(is_log, both)) else list(base | new)
    differences = {n: (base.get(n), new.get(n)) for n in names if base.get(n) != new.get(n)}
    clocks = [max((row["sm_clock_mhz"] or 0 for row in rows), default=0) for rows in both]
    if all(clocks) and max(clocks) > 1.02 * min(clocks):
        differences["highest SM clock, MHz"] = (str(clocks[0]), str(clocks[1]))
    return differences


def _part(scenario: str, changes: Sequence[Change]) -> Part:
    order = {verdict: place for place, verdict in enumerate(VERDICTS)}
    changes = sorted(changes, key=lambda change: (order[change.verdict], _size(change)))
    shapes, names = _shapes(changes), _names(changes)
    keys, common = distinguishing_keys([*{id(shape): shape for shape in shapes}.values()])
    remarks = [*_by_backend(names, changes)]
    if not any(change.matched for change in changes):
        points = dict.fromkeys(fmt.settings((k, shape.get(k)) for k in keys) for shape in shapes)
        text = f"{tally(changes)}: {fmt.listed(dict.fromkeys(names))}"
        text += f" at {fmt.listed(points, 12, '; ')}" if keys else ""
        return Part(scenario, fmt.settings(common), [Remark(text, "faint"), *remarks])
    numeric = [key for key in keys if all(isinstance(s.get(key), int | float) for s in shapes)]
    columns = [*key_columns([*keys, "backend"], numeric), Column("base", "us"), Column("new", "us")]
    columns += [Column("change"), Column("verdict", numeric=False)]

    def line(index: int) -> list[Cell]:
        setting = tuple((key, shapes[index].get(key)) for key in keys)
        return [*key_cells(setting), Cell(names[index], is_whole=True), *_cells(changes[index])]

    remarks += omissions.of_rows([one.row for one in changes])
    table = Table("", columns, Lines(range(len(changes)), line), len(keys) + 1)
    return Part(scenario, fmt.settings(common), remarks, [table])


def _names(changes: Sequence[Change]) -> list[str]:
    """Each point's backend. One that is matched across its options also has those of BASE."""
    rows = [row for change in changes for row in (change.row, change.base or change.row)]
    names = backend_names(rows)
    return [
        new if old in (new, LOG) else f"{new}, was {old}"
        for new, old in zip(names[::2], names[1::2], strict=True)
    ]


def _shapes(changes: Sequence[Change]) -> list[Facets]:
    """Each point's facets. That a log's lines lack most of them is no reason for more columns."""
    keys: list[Any] = [(c.row["shape_id"] or id(c), c.row["label"]) for c in changes]
    rows = dict(zip(keys, (change.row for change in changes), strict=True))
    distinct = {key: facets(row) for key, row in rows.items()}
    name_plain_rows([*distinct.values()])
    shapes = [distinct[key] for key in keys]
    ours = [s for s, change in zip(shapes, changes, strict=True) if not is_log([change.row])]
    if 0 < len(ours) < len(shapes):
        keys = ["world_size", "size_bytes", *distinguishing_keys(ours)[0]]
        return [{key: shape.get(key) for key in keys} for shape in shapes]
    return shapes


def _size(change: Change) -> float:
    """Sorts the largest change of a kind first, and leaves the unchanged in their order."""
    return -abs((change.ratio or 1) - 1) if change.verdict != "same" else 0


def _by_backend(names: Sequence[str], changes: Sequence[Change]) -> Iterator[Remark]:
    for name, pairs in grouped(zip(names, changes, strict=True), lambda pair: pair[0]).items():
        group = [change for _, change in pairs]
        failed = [
            change.new
            for change in group
            if change.new and (change.verdict == "broken" or change.new["status"] in FAILED)
        ]
        if not failed and not any(one.verdict in ("slower", "faster", "fixed") for one in group):
            continue
        text = f"{name}: {tally(group)}"
        if ratios := [change.ratio for change in group if change.ratio]:
            text += f"; time {geometric_mean(ratios) - 1:+.1%} (geometric mean)"
        if failed:
            text += f"; {failed[0]['status']}: {fmt.first_line(failed[0]['reason'])}".rstrip(": ")
        lines = []
        for number, (row, *_) in enumerate(grouped(failed, fault).values()):
            if number and row["status"] == "wrong":
                lines.append(f"also wrong: {fmt.first_line(row['reason'])}")
            lines += diagnosis(row)
        lines += printed(failed[0]) if failed else []
        tone: Tone = "bad" if failed or any(change.verdict == "slower" for change in group) else ""
        yield Remark(text, tone, lines=lines)


def _cells(change: Change) -> list[Cell]:
    text, tone = VERDICTS[change.verdict]
    moved = "" if change.ratio is None else f"{change.ratio - 1:+.1%}"
    return [_time(change.base), _time(change.new), Cell(moved, tone), Cell(text, tone)]


def _time(row: Row | None) -> Cell:
    if row is None:
        return Cell("-", "faint")
    if is_timed(row):
        return Cell(fmt.figure(row["median_us"]))
    return Cell(row["status"], "faint", detail=fmt.first_line(row["reason"]))
