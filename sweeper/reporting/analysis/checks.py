"""What rows that were checked and not timed add up to: how many passed, and how narrowly."""

from collections import Counter
from collections.abc import Iterator, Sequence

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.cases import Entry, Section
from sweeper.reporting.analysis.tables import key_cells, key_columns, status_cell
from sweeper.reporting.document import Cell, Column, Remark, Table
from sweeper.reporting.records import Row
from sweeper.reporting.rows import grouped, share_of_tolerance


def outcome(section: Section) -> Iterator[Remark]:
    if not section.checked:
        return
    counts = Counter(row["status"] for _, _, row in section.checked)
    passed, total = counts.pop("ok", 0), len(section.checked)
    text = f"Checked, not timed: {passed:,} of {fmt.counted(total, 'point')} passed"
    text += "".join(f", {count:,} {status}" for status, count in counts.items())
    yield Remark(f"{text}.", "bad" if counts else "good")
    measured = [e for e in section.checked if e.row["status"] == "ok" and share_of_tolerance(e.row)]
    if measured:
        entry = max(measured, key=lambda entry: share_of_tolerance(entry.row) or 0)
        error = f"{entry.row['rel_error']:.2g} against {entry.row['tolerance']:.2g}"
        yield Remark(f"The pass closest to its tolerance is {error} ({section.place(entry)}).")


def errors(section: Section) -> Table | None:
    """A line for each shape, with the backends' errors side by side."""
    if not any(row["status"] == "ok" for _, _, row in section.checked):
        return None
    by_backend = grouped(section.checked, lambda entry: entry.backend)
    tolerances = {name: _common_tolerance(entries) for name, entries in by_backend.items()}
    columns = key_columns(section.keys, section.axes)
    columns += [
        Column(name, f"of {limit:.2g}" if limit else "") for name, limit in tolerances.items()
    ]
    lines = [
        key_cells(case.setting(section.keys))
        + [_cell(case.rows.get(name), limit) for name, limit in tolerances.items()]
        for case in dict.fromkeys(entry.case for entry in section.checked)
    ]
    legend = "The worst row's relative error, of the tolerance that it must keep within."
    return Table("Error", columns, lines, len(section.keys), legend)


def _common_tolerance(entries: Sequence[Entry]) -> float | None:
    tolerances = {row["tolerance"] for _, _, row in entries} - {None}
    return tolerances.pop() if len(tolerances) == 1 else None


def _cell(row: Row | None, tolerance_in_title: float | None) -> Cell:
    if row is None or row["status"] != "ok":
        return status_cell(row)
    if row["rel_error"] is None:
        return Cell("ok")
    limit = f" of {row['tolerance']:.2g}" if row["tolerance"] and not tolerance_in_title else ""
    calls = fmt.counted(row["checked_calls"], "call") if type(row["checked_calls"]) is int else ""
    facts = [calls and f"{calls} checked", row["backend_detail"], *(row["warnings"] or ())]
    return Cell(f"{row['rel_error']:.2g}{limit}", detail="; ".join(filter(None, facts)))
