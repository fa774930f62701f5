"""`report --by run`: runs side by side."""

from collections.abc import Sequence

from sweeper.errors import ConfigError
from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis import omissions, summary
from sweeper.reporting.analysis.history import findings, tables
from sweeper.reporting.analysis.history.series import History, Run
from sweeper.reporting.document import Document, Part, Remark
from sweeper.reporting.records import Row
from sweeper.reporting.rows import POINT_COLUMNS


def document(runs: Sequence[Run], histories: Sequence[History], notices: Sequence[str]) -> Document:
    """It opens with what changed in any scenario."""
    rows = [row for run in runs for row in run.rows]
    changes = [
        Remark(f"{history.title}: {remark.text}", remark.tone)
        for history in histories
        for remark in (*findings.breakages(history), *findings.steps(history))
        if remark.tone and len(histories) > 1
    ]
    parts = [Part("Summary", findings=changes)] * bool(changes)
    if totals := tables.of_steps(runs):
        parts.append(Part("Attention and all-reduces", "the best mix's median", tables=[totals]))
    parts += [*map(_part, histories), Part("Runs", tables=[tables.of_runs(runs)])]
    days = sorted(f"{run.started:%Y-%m-%d}" for run in runs if run.started)
    title = f"{fmt.counted(len(runs), 'run')} of {summary.title(rows)}"
    subtitle = fmt.span(days[0], days[-1]) if days else ""
    return Document(title, subtitle, parts, summary.warnings(rows, notices))


def records(runs: Sequence[Run], histories: Sequence[History]) -> list[Row]:
    """For CSV and JSON: a row for each point, with its median in each run."""
    points = [(history, point) for history in histories for point in history.points]
    firsts = [next(iter(point.entries.values())).row for _, point in points]
    columns = dict.fromkeys([*POINT_COLUMNS, *(n for row in firsts for n in row["parameters"])])
    if taken := [run.name for run in runs if run.name in (*columns, "step_changes")]:
        raise ConfigError(f"the run {taken[0]} is named like a column: rename its folder")
    return [
        {name: first.get(name) for name in columns}
        | dict.fromkeys(run.name for run in runs)
        | {history.runs[run].name: entry.row["median_us"] for run, entry in point.entries.items()}
        | {"step_changes": {history.runs[s.run].name: s.ratio - 1 for s in point.steps}}
        for (history, point), first in zip(points, firsts, strict=True)
    ]


def _part(history: History) -> Part:
    makers = (findings.breakages, findings.steps, findings.first_to_last, findings.winners)
    remarks = [remark for make in makers for remark in make(history)]
    remarks += omissions.of_rows(history.rows)
    shown = [table] if (table := tables.times(history)).lines else []
    return Part(history.title, fmt.settings(history.common), remarks, shown)
