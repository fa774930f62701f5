"""The report on the changes between two runs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis import omissions
from sweeper.reporting.analysis.cases import (
    Facets,
    backend_names,
    distinguishing_keys,
    facets,
    name_plain_rows,
)
from sweeper.reporting.analysis.changes import FAILING, Change, ChangeKind, is_log
from sweeper.reporting.analysis.failures import diagnosis, fault
from sweeper.reporting.analysis.provenance import provenance
from sweeper.reporting.analysis.significance import FEWEST_SAMPLES
from sweeper.reporting.analysis.tables import key_cells, key_columns
from sweeper.reporting.document import Cell, Column, Document, Part, Remark, Table, Tone
from sweeper.reporting.rows import grouped, is_timed
from sweeper.results.later_columns import MODEL_COLUMNS, later_column, overlapped
from sweeper.results.schema import Row

# In the order in which they are listed.
_VERDICTS: dict[ChangeKind, tuple[str, Tone]] = {
    "broken": ("no longer ok", "bad"),
    "slower": ("slower", "bad"),
    "faster": ("faster", "good"),
    "fixed": ("now ok", "good"),
    "noisy": ("too noisy to tell", "warn"),
    "timed differently": ("timed differently", "warn"),
    "same": ("same", ""),
    "checked": ("still ok", ""),
    "only in base": ("only in base", "faint"),
    "only in new": ("only in new", "faint"),
    "not ok": ("ok in neither", "faint"),
}
_POINT = ("point_id", "scenario", "backend", "backend_options", "model", "tp", "dtype")
_SETTING = ("world_size", "env", "mode", "l2", "label")


def document(
    changes: list[Change], title: str, threshold: float, notices: list[str], failures: list[str]
) -> Document:
    """`failures` are those of NEW as a whole, which come before any verdict on its points."""
    by_scenario = grouped(changes, lambda change: change.row["scenario"])
    parts = [_part(scenario, group) for scenario, group in by_scenario.items()]
    parts.sort(key=lambda part: (not any(r.tone == "bad" for r in part.findings), not part.tables))
    differences = environment_differences(changes)
    if differences:
        columns = [Column(title, numeric=False) for title in ("", "base", "new")]
        lines = [[Cell(x or "-") for x in (name, *both)] for name, both in differences.items()]
        table = Table("", columns, lines)
        parts.append(Part("What differs between the environments", tables=[table]))
    remarks = [Remark(text, "bad") for text in failures]
    remarks += [_outcome(changes), *(Remark(text, "warn") for text in notices)]
    if differences:
        remarks.append(Remark(f"The environments differ in {fmt.listed(differences, 6)}."))
    return Document(title, f"threshold {threshold * 100:g}%", parts, remarks, remarks[0])


def records(changes: Sequence[Change]) -> list[Row]:
    """A flat row for each point, for CSV and JSON."""
    parameters = dict.fromkeys(name for change in changes for name in change.row["parameters"])
    return [
        {
            **{name: change.row.get(name) for name in (*_POINT, *_SETTING, *parameters)},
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
        }
        for change in changes
    ]


def environment_differences(changes: Sequence[Change]) -> dict[str, tuple[str | None, str | None]]:
    """Each fact that differs between the matched rows, as the base and the new run have it."""
    sides = _sides(changes)
    base, new = (provenance(rows, measured=False) for rows in sides)
    # A log tells little of its environment, and what it does not tell is no difference.
    names = [n for n in base if n in new] if any(map(is_log, sides)) else list(base | new)
    differences = {n: (base.get(n), new.get(n)) for n in names if base.get(n) != new.get(n)}
    clocks = [max((row["sm_clock_mhz"] or 0 for row in rows), default=0) for rows in sides]
    if all(clocks) and max(clocks) > 1.02 * min(clocks):
        differences["highest SM clock, MHz"] = (str(clocks[0]), str(clocks[1]))
    return differences


def clocks(changes: Sequence[Change]) -> Iterator[str]:
    """Says where the two runs were not timed alike, and how to mend that."""
    differing = [c.base for c in changes if c.base and c.verdict == "timed differently"]
    for base_overlaps, rows in grouped(differing, overlapped).items():
        together, apart = ("BASE", "NEW") if base_overlaps else ("NEW", "BASE")
        yield (
            f"The runs were timed differently: {together} ran its calls back to back, and {apart} "
            f"kept them apart. So the times of {fmt.counted(len(rows), 'point')} are not compared. "
            f"To time them alike, run {apart} again with timing.overlap=true."
        )
    hidden = dict.fromkeys(
        change.row["scenario"]
        for change in changes
        if change.base
        and change.new
        and change.ratio
        and {overlapped(change.base), overlapped(change.new)} == {True, None}
    )
    if hidden:
        yield (
            f"The runs may have been timed differently: {fmt.listed(hidden)} has its own column "
            "called overlap, which hides the clock. timing.overlap=true times as release 0.1 did."
        )
    if untimed := sum(change.verdict == "checked" for change in changes):
        points = fmt.counted(untimed, "point")
        yield f"One run or both only checked {points}, so a change of speed would not show there."


def caveats(changes: Sequence[Change]) -> Iterator[str]:
    timed = [(c.base, c.new) for c in changes if c.base and c.new and c.ratio]
    if any(map(is_log, _sides(changes))):
        yield (
            "An nccl-tests log has no samples, so the threshold alone decides. Its out-of-place "
            "time is matched by collective, ranks and size; of several backends, with the baseline."
        )
        dtypes = {(base["dtype"], new["dtype"]) for base, new in timed}
        if pairs := {f"{a} with {b}" for a, b in dtypes if a != b}:
            yield f"The data types differ: this compares {fmt.listed(sorted(pairs))}."
    elif bare := sum(not (base["samples_us"] and new["samples_us"]) for base, new in timed):
        yield f"With no samples for {fmt.counted(bare, 'point')}, the threshold alone decides."
    counts = [min(len(row["samples_us"] or ()) for row in pair) for pair in timed]
    if few := sum(0 < count < FEWEST_SAMPLES for count in counts):
        yield (
            f"With under {FEWEST_SAMPLES} samples, {fmt.counted(few, 'point')} cannot be found "
            "slower or faster: raise timing.max_time or timing.samples."
        )
    if any(change.verdict == "slower" and change.row["device"] == "cpu" for change in changes):
        yield "Times on a CPU move with the machine's load: run again before trusting a change."
    if shared := sum(bool(base["shared_gpu"] or new["shared_gpu"]) for base, new in timed):
        yield f"The times of {fmt.counted(shared, 'point')} are a shared GPU's, and tell nothing."


def _sides(changes: Sequence[Change]) -> tuple[list[Row], list[Row]]:
    matched = [(change.base, change.new) for change in changes if change.base and change.new]
    return [base for base, _ in matched], [new for _, new in matched]


def _tally(changes: Sequence[Change]) -> str:
    counts = Counter(change.verdict for change in changes)
    return ", ".join(f"{counts[v]:,} {text}" for v, (text, _) in _VERDICTS.items() if counts[v])


def _outcome(changes: Sequence[Change]) -> Remark:
    if any(change.verdict in FAILING for change in changes):
        return Remark(f"Regression: {_tally(changes)}.", "bad")
    verdicts = {change.verdict for change in changes}
    if "checked" in verdicts and not verdicts & {"same", "faster", "noisy", "timed differently"}:
        return Remark(f"No point broke, and no times were compared: {_tally(changes)}.", "good")
    if not verdicts & {"same", "faster"}:
        return Remark(f"Nothing can be said of the times: {_tally(changes)}.", "warn")
    return Remark(f"No regression: {_tally(changes)}.", "good")


def _part(scenario: str, changes: Sequence[Change]) -> Part:
    order = list(_VERDICTS)
    changes = sorted(changes, key=lambda change: (order.index(change.verdict), _size(change)))
    shapes = _shapes(changes)
    names = backend_names([change.row for change in changes])
    keys, common = distinguishing_keys(shapes)
    if not any(change.matched for change in changes):
        points = dict.fromkeys(fmt.settings((k, shape.get(k)) for k in keys) for shape in shapes)
        text = f"{_tally(changes)}: {fmt.listed(dict.fromkeys(names))}"
        text += f" at {fmt.listed(points, 12, '; ')}" if keys else ""
        return Part(scenario, fmt.settings(common), [Remark(text, "faint")])
    numeric = [key for key in keys if all(isinstance(s.get(key), int | float) for s in shapes)]
    columns = [*key_columns([*keys, "backend"], numeric), Column("base", "us"), Column("new", "us")]
    columns += [Column("change"), Column("verdict", numeric=False)]
    lines = [
        [*key_cells(tuple((key, shape.get(key)) for key in keys)), Cell(name), *_cells(change)]
        for shape, name, change in zip(shapes, names, changes, strict=True)
    ]
    remarks = [*_by_backend(names, changes), *omissions.of_rows([one.row for one in changes])]
    return Part(scenario, fmt.settings(common), remarks, [Table("", columns, lines, len(keys) + 1)])


def _shapes(changes: Sequence[Change]) -> list[Facets]:
    """Each point's facets. That a log's lines lack most of them is no reason for more columns."""
    shapes = [facets(change.row) for change in changes]
    name_plain_rows(shapes)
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
        if not any(change.verdict in (*FAILING, "faster", "fixed") for change in group):
            continue
        text = f"{name}: {_tally(group)}"
        if ratios := [change.ratio for change in group if change.ratio]:
            text += f"; time {geometric_mean(ratios) - 1:+.1%} (geometric mean)"
        broken = [change.new for change in group if change.verdict == "broken" and change.new]
        if broken:
            text += f"; {broken[0]['status']}: {fmt.first_line(broken[0]['reason'])}".rstrip(": ")
        lines = []
        for number, (row, *_) in enumerate(grouped(broken, fault).values()):
            if number and row["status"] == "wrong":
                lines.append(f"also wrong: {fmt.first_line(row['reason'])}")
            lines += diagnosis(row)
        tone: Tone = "bad" if any(change.verdict in FAILING for change in group) else ""
        yield Remark(text, tone, lines=lines)


def _cells(change: Change) -> list[Cell]:
    text, tone = _VERDICTS[change.verdict]
    moved = "" if change.ratio is None else f"{change.ratio - 1:+.1%}"
    return [_time(change.base), _time(change.new), Cell(moved, tone), Cell(text, tone)]


def _time(row: Row | None) -> Cell:
    if row is None:
        return Cell("-", "faint")
    if is_timed(row):
        return Cell(fmt.figure(row["median_us"]))
    return Cell(row["status"], "faint", detail=fmt.first_line(row["reason"]))
