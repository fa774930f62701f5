"""The tables of a section."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.cases import CaseResults, Section
from sweeper.reporting.analysis.facets import Setting
from sweeper.reporting.document import Cell, Column, Lines, Table
from sweeper.reporting.records import Row
from sweeper.reporting.rows import hidden_shares, interval, is_comparable, is_only_checked, is_timed
from sweeper.results.later_columns import plan_time
from sweeper.results.schema import FAILED, NOT_RUN


def times(section: Section) -> Table | None:
    """A line for each shape, with the backends side by side and the figures of the best."""
    if not section.timed:
        return None
    unit, scale = _time_unit(section)
    contest = len(section.kinds) > 1
    speedups, figures = _speedup_columns(section), _figures(section)
    columns = key_columns(section.keys, section.axes)
    columns += [_backend_column(section, name, unit) for name in section.kinds]
    columns += [replace(column, optional=True) for column in (*speedups, *figures.values())]

    def line(case: CaseResults) -> list[Cell]:
        cells = key_cells(case.setting(section.keys))
        cells += [_time_cell(case, name, scale, contest) for name in section.kinds]
        shown = case.ranking if contest else list(section.kinds)
        for baseline in (str(column.baseline) for column in speedups):
            other = next((name for name in shown if name != baseline), "")
            cells.append(_figure_cell("speedup", section.speedup(case, other, baseline)))
        best = case.rows.get(shown[0], {}) if shown else {}
        return cells + [_figure_cell(name, best.get(name)) for name in figures]

    lines = Lines(section.cases, line)
    return Table("Median time", columns, lines, len(section.keys), _legend(section))


def _legend(section: Section) -> str:
    leaders = {len(case.leaders) for case in section.cases if len(section.kinds) > 1}
    rows = (case.rows.get(name) for case in section.cases for name in section.kinds)
    legend = {
        "* fastest": 1 in leaders,
        "= tied within the noise": max(leaders, default=0) > 1,
        "( ) a bound: spared part of the job": "bound" in section.kinds.values(),
        "~ approximate": "approximate" in section.kinds.values(),
        "- did not run": any(row is None or row["status"] in NOT_RUN for row in rows),
    }
    return "   ".join(text for text, is_used in legend.items() if is_used)


def overall(section: Section) -> Table | None:
    """A line for each backend, over all the shapes."""
    if min(len(section.kinds), len(section.cases)) < 2 or not any(c.ranking for c in section.cases):
        return None
    baselines = [*filter(None, section.baselines)]
    columns = [Column("backend", numeric=False), Column("shapes"), Column("wins"), Column("ties")]
    for baseline in baselines:
        titles = (("speedup", f"vs {baseline}"), ("lowest", ""), ("highest", ""))
        columns += [Column(title, note, baseline=baseline) for title, note in titles]
    shapes = Counter(name for _, name, row in section.timed if is_comparable(row))
    wins = Counter(case.winner for case in section.cases)
    leads = Counter(name for case in section.cases for name in case.leaders)
    lines = []
    for name, kind in section.kinds.items():
        texts = [name if kind in ("exact", "") else f"{name} ({kind})", f"{shapes[name]:,}"]
        texts += (
            [f"{wins[name]:,}", f"{leads[name] - wins[name]:,}"] if kind == "exact" else ["-"] * 2
        )
        for ratios in (section.speedups(name, baseline) for baseline in baselines):
            if len(ratios):
                texts += map(fmt.ratio, (np.exp(np.log(ratios).mean()), ratios.min(), ratios.max()))
            else:
                texts += ["-"] * 3
        lines.append([*map(Cell, texts)])
    legend = "speedup: the geometric mean over the shapes that both ran" if section.baseline else ""
    return Table("Overall", columns, lines, legend=legend)


def cold_over_warm(section: Section) -> Table | None:
    if "l2" not in section.keys:
        return None
    lines = []
    for setting, cases in section.along("l2").items():
        states = {case.facets["l2"]: case for case in cases}
        if "cold" in states and "warm" in states:
            cells = [_cold_cell(states["cold"], states["warm"], name) for name in section.kinds]
            if any(cell.text != "-" for cell in cells):
                lines.append(key_cells(setting) + cells)
    if not lines:
        return None
    keys = [key for key in section.keys if key != "l2"]
    columns = key_columns(keys, section.axes) + [_backend_column(section, n) for n in section.kinds]
    return Table("Time, cold over warm", columns, lines, len(keys))


def stages(section: Section) -> Table | None:
    staged = [entry for entry in section.timed if entry.row["stages"]]
    if not staged:
        return None
    unit, scale = _time_unit(section)
    names = list(dict.fromkeys(stage for _, _, row in staged for stage in row["stages"]))
    columns = [*key_columns(section.keys, section.axes), Column("backend", numeric=False)]
    columns += [Column(name, unit) for name in (*names, "total")]
    behind = list(dict.fromkeys(stage for _, _, row in staged for stage in hidden_shares(row)))
    columns += [Column(name, "hidden") for name in behind]
    lines = []
    for case, backend, row in staged:
        parts = [row.get(f"{name}_us") for name in (*names, "median")]
        cells = [Cell(fmt.figure(part / scale) if part else "-") for part in parts]
        shares = hidden_shares(row)
        cells += [Cell(f"{shares[name]:.0f}%" if name in shares else "-") for name in behind]
        lines.append([*key_cells(case.setting(section.keys)), Cell(backend), *cells])
    legend = "Each stage is also timed alone, so the stages need not add up to the total."
    return Table("Stages", columns, lines, len(section.keys) + 1, legend)


def planning(section: Section) -> Table | None:
    """A column for each backend that hands over its planning."""
    times = {(case, name): time for case, name, row in section.timed if (time := plan_time(row))}
    if not times:
        return None
    planners = {name for _, name in times}
    names = [name for name in section.kinds if name in planners]
    columns = key_columns(section.keys, section.axes)
    columns += [_backend_column(section, name, "us") for name in names]

    def line(case: CaseResults) -> list[Cell]:
        texts = (fmt.figure(times[case, name]) if (case, name) in times else "-" for name in names)
        return [*key_cells(case.setting(section.keys)), *map(Cell, texts)]

    lines = Lines([*dict.fromkeys(case for case, _ in times)], line)
    return Table("Planning, when lengths change", columns, lines, len(section.keys))


def status_cell(row: Row | None) -> Cell:
    """Stands in for the figure that a row lacks."""
    if row is None:
        return Cell("-", "faint")
    if is_only_checked(row):
        return Cell("ok", "faint", detail="checked, not timed")
    detail = f"{row['status']}: {fmt.first_line(row['reason'])}"
    if row["status"] in NOT_RUN:
        return Cell("-", "faint", detail=detail)
    return Cell(row["status"], "bad" if row["status"] in FAILED else "faint", detail=detail)


def key_columns(keys: Iterable[str], numeric: Sequence[str] = ()) -> list[Column]:
    return [Column(fmt.title(key), numeric=key in numeric) for key in keys]


def key_cells(setting: Setting) -> list[Cell]:
    return [Cell(fmt.value(key, content)) for key, content in setting]


def _time_unit(section: Section) -> tuple[str, float]:
    shortest = min(row["median_us"] for _, _, row in section.timed)
    return ("ms", 1e3) if shortest >= 1e3 else ("us", 1.0)


def _backend_column(section: Section, name: str, unit: str = "") -> Column:
    kind = {"bound": "bound", "approximate": "approx."}.get(section.kinds[name], "")
    return Column(name, ", ".join(filter(None, (kind, unit))), backend=True)


def _speedup_columns(section: Section) -> list[Column]:
    """For each baseline, that of the fastest backend but itself."""
    contenders, columns = {name for case in section.cases for name in case.ranking}, []
    for baseline in filter(None, section.baselines):
        if others := contenders - {baseline}:
            title = "speedup" if len(others) == 1 else "fastest other"
            columns.append(Column(title, f"vs {fmt.clip(baseline, 14)}", baseline=baseline))
    return columns


def _figures(section: Section) -> dict[str, Column]:
    """The columns that say how good the best time is, by the results' column that each shows."""
    contest = len(section.kinds) > 1
    if contest and not any(case.ranking for case in section.cases):
        return {}
    best, figures = "best " if contest else "", {}
    if section.has("algbw_gb_s"):
        has_bus = any(row["busbw_gb_s"] is not None for _, _, row in section.timed)
        if not contest or not has_bus:
            figures["algbw_gb_s"] = Column(f"{best}algbw", "GB/s")
        if has_bus:
            figures["busbw_gb_s"] = Column(f"{best}busbw", "GB/s")
    elif rate := throughput(section):
        figures[rate[0]] = Column(f"{best}rate", rate[1])
    if section.has("roofline_pct"):
        figures["roofline_pct"] = Column(f"{best}rate", "of roofline")
    return figures


def throughput(section: Section) -> tuple[str, str] | None:
    """The column and the unit of the rate that limits most of the section's shapes."""
    # Over 100 FLOPs a byte is near the ridge of today's GPUs.
    heavy = [r["flops"] / r["bytes"] > 100 for *_, r in section.timed if r["flops"] and r["bytes"]]
    if section.has("tflops") and (sum(heavy) * 2 > len(heavy) or not section.has("gb_s")):
        return "tflops", "TFLOP/s"
    return ("gb_s", "GB/s") if section.has("gb_s") else None


def _figure_cell(column: str, content: float | None) -> Cell:
    write = {"speedup": fmt.ratio, "roofline_pct": fmt.percent}.get(column, fmt.figure)
    return Cell("" if content is None else write(content))


def _time_cell(case: CaseResults, name: str, scale: float, contest: bool) -> Cell:
    row = case.rows.get(name)
    if row is None or not is_timed(row):
        return status_cell(row)
    text, detail = fmt.figure(row["median_us"] / scale), time_detail(row)
    if row["kind"] == "bound":
        return Cell(f"({text}", "faint", ")", detail)
    if row["kind"] == "approximate":
        return Cell(f"~{text}", "faint", "", detail)
    if contest and name in case.leaders:
        return Cell(text, "good", "*" if case.winner else "=", detail)
    return Cell(text, detail=detail)


def time_detail(row: Row) -> str:
    facts = [fmt.span(*map(fmt.duration, interval(row)))]
    if row["samples_us"]:
        facts.append(fmt.counted(len(row["samples_us"]), "sample"))
    if row["rel_error"] is not None:
        facts.append(f"error {row['rel_error']:.2g}")
    return "; ".join(filter(None, [*facts, row["backend_detail"], *(row["warnings"] or ())]))


def _cold_cell(cold: CaseResults, warm: CaseResults, name: str) -> Cell:
    if all(name in case.rows and is_timed(case.rows[name]) for case in (cold, warm)):
        return Cell(fmt.ratio(cold.time(name) / warm.time(name)))
    return Cell("-", "faint")
