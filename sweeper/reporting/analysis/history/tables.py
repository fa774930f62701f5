"""The tables with a column, or a line, for each run."""

from collections.abc import Sequence
from statistics import median

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.history.series import History, Point, Run
from sweeper.reporting.analysis.provenance import commit, provenance
from sweeper.reporting.analysis.step.sums import steps
from sweeper.reporting.analysis.step.tables import Tables, name
from sweeper.reporting.analysis.tables import key_cells, key_columns, status_cell, time_detail
from sweeper.reporting.document import Cell, Column, Lines, Table, Tone
from sweeper.reporting.rows import grouped, is_timed
from sweeper.results.schema import FAILED

_OWN_COLUMNS = {"commit", "device"}


def of_runs(runs: Sequence[Run]) -> Table:
    facts = [provenance(run.rows, measured=False) for run in runs]
    columns = {
        "run": [run.title for run in runs],
        "name": [run.name if run.name != run.title else "" for run in runs],
        "started, UTC": [f"{run.started:%Y-%m-%d %H:%M}" if run.started else "" for run in runs],
        "commit": [commit(run.rows) for run in runs],
        "device": [own.get("device", "") for own in facts],
        "failed rows": [f"{sum(r['status'] in FAILED for r in run.rows) or ''}" for run in runs],
        "differs from the run before in": ["", *map(_differences, facts, facts[1:])],
    }
    columns = {title: texts for title, texts in columns.items() if any(texts)}
    lines = [[*map(Cell, line)] for line in zip(*columns.values(), strict=True)]
    return Table("", [Column(title, numeric=title == "failed rows") for title in columns], lines)


def _differences(before: dict[str, str], now: dict[str, str]) -> str:
    shared = (fact for fact in now if fact in before and fact not in _OWN_COLUMNS)
    return fmt.listed(fact for fact in shared if before[fact] != now[fact])


def times(history: History) -> Table:
    last = len(history.runs) - 1
    has_steps = any(point.steps for point in history.points)
    points = [
        point
        for point in history.points
        if any(is_timed(row) or row["status"] in FAILED for *_, row in point.entries.values())
    ]
    numeric = [key for key in history.keys if _is_numeric(history, key)]
    columns = key_columns([*history.keys, "backend"], numeric)
    columns += [Column(run.title, "us") for run in history.runs]
    columns += [Column("change", "first to last")] * bool(last)
    columns += [Column("step change", numeric=False)] * has_steps

    def line(point: Point) -> list[Cell]:
        kind = history.kinds.get(point.backend)
        backend = point.backend + f" ({kind})" * (kind in ("bound", "approximate"))
        cells = [*key_cells(point.shape.setting(history.keys)), Cell(backend, is_whole=True)]
        cells += [_time_cell(point, run) for run in range(last + 1)]
        ratio = point.ratio(0, last)
        cells += [Cell(f"{ratio - 1:+.1%}" if ratio else "")] * bool(last)
        texts = (f"{s.ratio - 1:+.0%} in {history.runs[s.run].title}" for s in point.steps)
        return cells + [Cell(", ".join(texts))] * has_steps

    ranks = [not point.steps for point in points]
    legend = "* the fastest on its shape in that run, or tied for that"
    return Table(
        "Median time", columns, Lines(points, line), len(history.keys) + 1, legend, 0, ranks
    )


def _is_numeric(history: History, key: str) -> bool:
    return all(type(point.shape.facets.get(key)) in (int, float) for point in history.points)


def _time_cell(point: Point, run: int) -> Cell:
    if (entry := point.entries.get(run)) is None or not is_timed(entry.row):
        return status_cell(entry.row if entry else None)
    ratio = next((step.ratio for step in point.steps if step.run == run), 1)
    tone: Tone = "bad" if ratio > 1 else "good" if ratio < 1 else ""
    mark = "*" * bool(entry.case.ranking[1:] and entry.backend in entry.case.leaders)
    return Cell(fmt.figure(entry.row["median_us"]), tone, mark, time_detail(entry.row))


def of_steps(runs: Sequence[Run]) -> Table | None:
    """The answer of `sweeper step` in each run: the median of its best mix."""
    summed = {run.title: steps(run.rows) for run in runs}
    summed = {title: own for title, own in summed.items() if any(step.best for step in own)}
    if not summed:
        return None
    tables = Tables([step for own in summed.values() for step in own], with_run=False)
    pairs = ((title, step) for title, own in summed.items() for step in own)
    lines = []
    for (setting, what), own in grouped(
        pairs, lambda p: (tables.settings[p[1]], name(p[1]))
    ).items():
        cells = dict.fromkeys(summed, Cell("-", "faint"))
        for title, step in own:
            if step.best:
                text = fmt.figure(median(step.best.by_sample) / 1e3)
                cells[title] = Cell(text, mark="!" * step.lacks_allreduces)
        lines.append([*key_cells(setting), Cell(what), *cells.values()])
    columns = [*key_columns([*tables.keys, "step"], ["tp"]), *(Column(t, "ms") for t in summed)]
    legend = "! attention alone, as the all-reduces are not measured"
    legend *= any(cell.mark for line in lines for cell in line)
    return Table("", columns, lines, len(tables.keys) + 1, legend)
