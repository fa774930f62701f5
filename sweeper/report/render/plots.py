"""The plots of a section. Which ones it gets follows from its columns, never from its name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from statistics import geometric_mean, mean, median
from typing import TYPE_CHECKING, Any

import numpy as np

from sweeper.report import formatting as fmt
from sweeper.report.analysis.cases import CaseResults, Section, Setting
from sweeper.report.analysis.rows import grouped, interval, is_comparable, is_timed
from sweeper.report.analysis.tables import throughput
from sweeper.report.render.canvas import Plot, log_axis, marks, ticked_axis
from sweeper.report.render.palette import Style
from sweeper.results.schema import Row

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Styles = Mapping[str, Style]

_INTERVAL = "the median's 95% interval, or under 6 samples their range"
_MOST_LINES = 32  # of a chart with a line for each shape
_FEW_SERIES = 3
_MOST_MARKS = 1500  # of one backend in a cloud of points
_GUIDE: dict[str, Any] = {"color": "#6b7480", "linewidth": 1, "zorder": 1.5}
_STAGE_COLOURS = ("#c3cad5", "#3b4556", "#8592a6", "#e2d5b5", "#8a7a55")  # none is a backend's


def plots(section: Section, styles: Styles) -> list[Plot]:
    """The section's plots, the most telling first. Nothing is drawn yet."""
    if not section.timed:
        return []
    whole = [*_roofline(section, styles), *_ranks(section, styles)]
    if len(section.cases) == 1:
        chosen = [_by_backend(section, styles), *whole]
    elif (axis := _swept_axis(section)) is None:
        chosen = [*_speedups(section, styles), *_by_shape(section, styles), *whole]
    elif len(section.along(axis)) <= _FEW_SERIES:
        chosen = [*_along(section, axis, styles), *_speedups_along(section, axis, styles), *whole]
    else:
        chosen = [*_speedups(section, styles), *whole, *_along(section, axis, styles)]
    stages = list(_stages(section))
    return [*stages[:1], *chosen, *stages[1:]]


def _swept_axis(section: Section) -> str | None:
    """The parameter along which most shapes lie in series of at least three."""
    for axis in section.axes:
        if 2 * sum(len(r) for r in section.along(axis).values() if len(r) >= 3) > len(
            section.cases
        ):
            return axis
    return None


def _along(section: Section, axis: str, styles: Styles) -> Iterator[Plot]:
    measures = [("Time", "median_us", "median time")]
    if section.has("busbw_gb_s"):
        measures.append(("busbw", "busbw_gb_s", "busbw, GB/s"))
    elif rate := throughput(section):
        measures.append(("Throughput", *rate))
    for setting, cases in section.along(axis).items():
        for name, column, label in measures:
            yield from _curves(cases, axis, column, label, _over(name, axis, setting), styles)


def _speedups_along(section: Section, axis: str, styles: Styles) -> Iterator[Plot]:
    if _speedup_rows(section):
        label = f"speedup over {section.baseline}"
        for setting, cases in section.along(axis).items():
            yield from _curves(
                cases, axis, "speedup", label, _over("Speedup", axis, setting), styles
            )


def _over(name: str, axis: str, setting: Setting) -> str:
    return f"{name} by {fmt.title(axis)}: {fmt.settings(setting)}".removesuffix(": ")


def _curves(
    cases: Sequence[CaseResults], axis: str, column: str, label: str, title: str, styles: Styles
) -> Iterator[Plot]:
    cases = sorted(cases, key=lambda case: case.facets[axis])
    xs = [case.facets[axis] for case in cases]
    # backend -> [shape, (value, one end of its interval, the other)], NaN where there is none
    curves = {
        name: np.array([_with_interval(case.rows.get(name), column) for case in cases])
        for name in styles
        if any(name in r.rows and is_timed(r.rows[name]) and r.rows[name][column] for r in cases)
    }

    def draw(axes: Axes) -> None:
        for name, curve in curves.items():
            style = styles[name]
            dashes, every = "--" if style.hollow else "-", 1 + len(xs) // 40
            axes.plot(xs, curve[:, 0], linestyle=dashes, markevery=every, **marks(style))
            axes.fill_between(xs, curve[:, 1], curve[:, 2], color=style.colour, alpha=0.2, lw=0)
        margin = (xs[-1] / xs[0]) ** 0.04 if xs[0] > 0 and xs[1:] else 1.1
        start = xs[0] / margin if xs[0] > 0 else xs[0] - 0.04 * (xs[-1] - xs[0] or 1)
        ticked_axis(axes, "x", (start, xs[-1] * margin), _spaced(xs), lambda x: fmt.value(axis, x))
        shown = np.concatenate(list(curves.values())).ravel()
        if column in ("median_us", "speedup"):
            write = _time_tick if column == "median_us" else _ratio_tick
            log_axis(axes, "y", shown[shown > 0], write)
        else:
            axes.set_ylim(bottom=0)
        axes.set(xlabel=fmt.title(axis), ylabel=label)

    caption = "" if column == "speedup" else f"Bands are {_INTERVAL}."
    if curves:
        yield Plot(title, caption, draw, [styles[name] for name in curves])


def _with_interval(row: Row | None, column: str) -> tuple[float, float, float]:
    if row is None or not is_timed(row) or not row[column]:
        return np.nan, np.nan, np.nan
    if column == "median_us":
        return row[column], *interval(row)
    if column == "speedup":
        return row[column], row[column], row[column]
    low, high = (row[column] * row["median_us"] / end for end in interval(row))
    return row[column], low, high


def _spaced(xs: Sequence[float]) -> list[float]:
    """Those of `xs` whose labels have room on the axis."""
    places = np.log(xs) if xs[0] > 0 else np.array(xs)
    kept = [0]
    for index, place in enumerate(places):
        if place - places[kept[-1]] > (places[-1] - places[0]) / 7.5:
            kept.append(index)
    return [xs[index] for index in kept]


def _by_backend(section: Section, styles: Styles) -> Plot:
    rows = {name: section.cases[0].rows[name] for name in section.kinds}

    def draw(axes: Axes) -> None:
        for y, (name, row) in enumerate(rows.items()):
            style = styles[name]
            axes.barh(
                y,
                row["median_us"],
                0.62,
                color=style.colour,
                ec=style.colour,
                fill=not style.hollow,
            )
            axes.hlines(y, *interval(row), color="black")
        _time_from_zero(axes)

    caption = f"Black lines are {_INTERVAL}."
    return Plot("Time by backend", caption, draw, lines=[styles[name].label for name in rows])


def _by_shape(section: Section, styles: Styles) -> Iterator[Plot]:
    groups: dict[Setting, list[CaseResults]] = {(): section.cases}
    if len(section.cases) > _MOST_LINES and section.keys[1:]:
        groups = grouped(section.cases, lambda case: case.setting(section.keys[:1]))
    for setting, cases in groups.items():
        keys = section.keys[len(setting) :]
        for start in range(0, len(cases), _MOST_LINES):
            for column, name in (("median_us", "Time"), ("roofline_pct", "Share of the roofline")):
                page = cases[start : start + _MOST_LINES]
                yield from _dots(page, keys, column, _over(name, "shape", setting), styles)


def _speedup_rows(section: Section) -> dict[str, list[float]]:
    speedups: dict[str, list[float]] = {}
    for _, name, row in section.timed:
        if row["speedup"] and is_comparable(row) and name != section.baseline:
            speedups.setdefault(name, []).append(row["speedup"])
    return speedups


def _speedups(section: Section, styles: Styles) -> Iterator[Plot]:
    if not (speedups := _speedup_rows(section)):
        return
    title = f"Speedup over {section.baseline}"
    if len(section.cases) <= _MOST_LINES:
        yield from _dots(
            section.cases,
            section.keys,
            "speedup",
            title,
            {n: styles[n] for n in styles if n in speedups},
        )
        return

    def draw(axes: Axes) -> None:
        for y, (name, ratios) in enumerate(speedups.items()):
            shown = _thinned(ratios)
            jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(shown))
            axes.plot(
                shown, y + jitter, ".", color=styles[name].colour, alpha=0.3, markeredgewidth=0
            )
            axes.plot([geometric_mean(ratios)] * 2, [y - 0.4, y + 0.4], color="black")
        axes.axvline(1, **_GUIDE)
        log_axis(
            axes, "x", [1, *(item for ratios in speedups.values() for item in ratios)], _ratio_tick
        )
        axes.set_xlabel("speedup")

    lines = [styles[name].label for name in speedups]
    yield Plot(title, "A dot is a shape, and the bar is the geometric mean.", draw, lines=lines)


def _dots(
    cases: Sequence[CaseResults], keys: Sequence[str], column: str, title: str, styles: Styles
) -> Iterator[Plot]:
    """A line for each shape, with a mark on it for each backend."""
    # backend -> [shape, (value, one end of its interval, the other)]
    series = {n: np.array([_with_interval(r.rows.get(n), column) for r in cases]) for n in styles}
    dots = {name: points for name, points in series.items() if not np.isnan(points).all()}

    def draw(axes: Axes) -> None:
        for index, (name, points) in enumerate(dots.items()):
            ys = np.arange(len(cases)) + 0.4 * ((index + 0.5) / len(dots) - 0.5)
            axes.hlines(ys, points[:, 1], points[:, 2], color=styles[name].colour, linewidth=1.2)
            axes.plot(points[:, 0], ys, linestyle="", **marks(styles[name]))
        shown = np.concatenate(list(dots.values())).ravel()
        if column == "speedup":
            axes.axvline(1, **_GUIDE)
            log_axis(axes, "x", [1, *shown[shown > 0]], _ratio_tick)
            axes.set_xlabel("speedup (right is faster)")
        elif column == "roofline_pct":
            axes.axvline(100, **_GUIDE)
            axes.set(xlim=(0, None), xlabel="% of the roofline")
        else:
            log_axis(axes, "x", shown[shown > 0], _time_tick)
            axes.set_xlabel("median time (left is faster)")

    if dots:
        caption = _key_to(keys) + ("" if column == "speedup" else f"Bars are {_INTERVAL}.")
        lines = [_short_name(case, keys) for case in cases]
        yield Plot(title, caption.strip(), draw, [styles[name] for name in dots], lines)


def _roofline(section: Section, styles: Styles) -> Iterator[Plot]:
    needed = ("flops", "bytes", "tflops", "ceiling_gb_s", "ceiling_tflops")
    entries = [
        e for e in section.timed if is_comparable(e[2]) and all(e[2][name] for name in needed)
    ]
    for dtype, group in grouped(entries, lambda entry: entry[2]["dtype"]).items():
        title = f"Roofline: {dtype}" if "dtype" in section.keys else "Roofline"
        yield _roofline_of(grouped(group, lambda entry: entry[1]), title, styles)


def _roofline_of(
    entries: Mapping[str, Sequence[tuple[CaseResults, str, Row]]], title: str, styles: Styles
) -> Plot:
    rows = [row for group in entries.values() for _, _, row in group]
    copy = median(row["ceiling_gb_s"] for row in rows)
    matmul = median(row["ceiling_tflops"] for row in rows)

    def draw(axes: Axes) -> None:
        intensities = [row["flops"] / row["bytes"] for row in rows]
        ridge = matmul / copy * 1e3
        xs = [min(*intensities, ridge) / 2, ridge, max(*intensities, ridge) * 2]
        roof = [xs[0] * copy / 1e3, matmul, matmul]
        axes.plot(xs, roof, **_GUIDE)
        for name, group in entries.items():
            points = _thinned([(row["flops"] / row["bytes"], row["tflops"]) for _, _, row in group])
            axes.plot(*zip(*points, strict=True), linestyle="", alpha=0.85, **marks(styles[name]))
        log_axis(axes, "x", xs, "{:,g}".format)
        log_axis(axes, "y", [*roof, *(row["tflops"] for row in rows)], "{:,g}".format)
        axes.set(xlabel="FLOPs a byte", ylabel="TFLOP/s")

    caption = (
        f"The roof is what the device reached in this run: {fmt.figure(copy)} GB/s in a copy, "
        f"{fmt.figure(matmul)} TFLOP/s in a matmul."
    )
    return Plot(title, caption, draw, [style for name, style in styles.items() if name in entries])


def _stages(section: Section) -> Iterator[Plot]:
    staged = [entry for entry in section.timed if entry[2]["stages"]]
    for start in range(0, len(staged), _MOST_LINES):
        yield _stacked(staged[start : start + _MOST_LINES], section.keys)


def _stacked(entries: Sequence[tuple[CaseResults, str, Row]], keys: Sequence[str]) -> Plot:
    rows = [row for _, _, row in entries]
    names = dict.fromkeys(stage for row in rows for stage in row["stages"])
    styles = [Style(n, _STAGE_COLOURS[i % len(_STAGE_COLOURS)]) for i, n in enumerate(names)]

    def draw(axes: Axes) -> None:
        ys, left = np.arange(len(rows)), np.zeros(len(rows))
        for style in styles:
            widths = np.array([row.get(f"{style.label}_us") or 0 for row in rows])
            axes.barh(ys, widths, 0.62, left, color=style.colour)
            left = left + widths
        axes.vlines([row["median_us"] for row in rows], ys - 0.42, ys + 0.42, color="black")
        _time_from_zero(axes)

    lines = [f"{_short_name(case, keys)}: {name}".removeprefix(": ") for case, name, _ in entries]
    caption = f"{_key_to(keys)}Each stage is timed alone; the black line is the whole call."
    return Plot("Stages", caption, draw, styles, lines)


def _ranks(section: Section, styles: Styles) -> Iterator[Plot]:
    times = [(name, row["median_us_by_rank"]) for _, name, row in section.timed]
    usable = [
        (name, medians) for name, medians in times if medians and len(medians) > 1 and all(medians)
    ]
    for count, entries in grouped(usable, lambda entry: len(entry[1])).items():
        by_backend = grouped(entries, lambda entry: entry[0])
        shares = {
            name: np.array(
                [np.array(medians) / mean(medians) for _, medians in rows]
            )  # [row, rank]
            for name, rows in by_backend.items()
        }
        yield _rank_plot(count, shares, styles)


def _rank_plot(count: int, shares: Mapping[str, np.ndarray[Any, Any]], styles: Styles) -> Plot:
    def draw(axes: Axes) -> None:
        axes.axhline(1, **_GUIDE)
        for index, (name, ratios) in enumerate(shares.items()):
            xs = np.arange(count) + 0.5 * ((index + 0.5) / len(shares) - 0.5)
            axes.vlines(xs, ratios.min(0), ratios.max(0), color=styles[name].colour, alpha=0.45)
            axes.plot(xs, np.median(ratios, 0), linestyle="", **marks(styles[name]))
        low, high = axes.get_ylim()
        axes.set(xlim=(-0.5, count - 0.5), ylim=(min(low, 0.9), max(high, 1.1)))
        axes.set_xticks(range(0, count, 1 + (count - 1) // 16))
        axes.yaxis.set_major_formatter(lambda y, _: _ratio_tick(y))
        axes.locator_params("y", nbins=6, steps=[1, 2, 5, 10])
        axes.set(xlabel="rank", ylabel="time over the ranks' mean")

    caption = "A mark is the median over the shapes, and its line their range."
    legend = [style for name, style in styles.items() if name in shares]
    return Plot(f"Time by rank: {count} ranks", caption, draw, legend)


def _short_name(case: CaseResults, keys: Sequence[str]) -> str:
    return " / ".join(fmt.value(key, content) for key, content in case.setting(keys))


def _key_to(keys: Sequence[str]) -> str:
    return f"Labels: {' / '.join(map(fmt.title, keys))}. " if keys else ""


def _thinned(items: Sequence[Any]) -> Sequence[Any]:
    """At most `_MOST_MARKS`, picked at random: every nth would follow the sweep's own rhythm."""
    if len(items) <= _MOST_MARKS:
        return items
    return [items[i] for i in np.random.default_rng(0).choice(len(items), _MOST_MARKS, False)]


def _time_from_zero(axes: Axes) -> None:
    axes.xaxis.set_major_formatter(lambda x, _: _time_tick(x) if x else "0")
    axes.locator_params("x", nbins=5)
    axes.grid(False, axis="y")
    axes.set_xlabel("median time")


def _time_tick(microseconds: float) -> str:
    for scale, unit in ((1e6, "s"), (1e3, "ms")):
        if microseconds >= scale:
            return f"{microseconds / scale:g} {unit}"
    return f"{microseconds:g} µs"


def _ratio_tick(value: float) -> str:
    return f"{value:g}x"
