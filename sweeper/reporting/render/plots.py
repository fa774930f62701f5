"""The plots of a section. Which ones it gets follows from its columns, never from its name."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping, Sequence
from statistics import geometric_mean, median
from typing import TYPE_CHECKING, Any

import numpy as np

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.cases import CaseResults, Entry, Section, Setting
from sweeper.reporting.analysis.links import fabrics
from sweeper.reporting.analysis.tables import throughput
from sweeper.reporting.render.canvas import Plot, Style, log_axis
from sweeper.reporting.render.heat_map import heat_map
from sweeper.reporting.rows import grouped, interval, is_comparable, is_timed, share_of_tolerance
from sweeper.results.schema import Row

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Styles = Mapping[str, Style]
Cases = Sequence[CaseResults]
Measure = tuple[str, str, str]  # a name, its column, and the label of its axis

_INTERVAL = "the median's 95% interval, or under 6 samples their range"
_MOST_LINES = 32  # of a chart with a line for each shape
_FEW_SERIES = 3
_MOST_MARKS = 1500  # of one backend in a cloud of points
_GUIDE: dict[str, Any] = {"color": "#6b7480", "linewidth": 1, "zorder": 1.5}
_STAGE_COLOURS = ("#c3cad5", "#3b4556", "#8592a6", "#e2d5b5", "#8a7a55")  # none is a backend's
_PASSED, _WRONG = Style("passed", "#3b4556", "o"), Style("wrong", "#b3261e", "X")
_ERROR_RANGE = (1e-3, 1e3)  # times the tolerance
_RATIO = "{:g}x".format


def plots(section: Section, styles: Styles) -> list[Plot]:
    """The section's plots, the most useful first. Nothing is drawn yet."""
    if not section.timed:
        return _errors(section)
    if linked := fabrics(section):  # its whole call is only the sum of the rounds
        return [*map(heat_map, reversed(linked)), *_errors(section)]
    whole = [*_rooflines(section, styles), *_ranks(section, styles)]
    speedups = _speedups(section, styles)
    if len(section.cases) == 1:
        chosen = [_by_backend(section, styles), *whole]
    elif (axis := _swept_axis(section)) is None:
        chosen = [*speedups, *_by_shape(section, styles), *whole]
    elif len(section.along(axis)) <= _FEW_SERIES:
        curves = _along(section, axis, _measures(section), styles)
        speedup = [("Speedup", "speedup", f"speedup over {section.baseline}")] if speedups else []
        chosen = [*curves, *_along(section, axis, speedup, styles), *whole]
    else:
        chosen = [*speedups, *whole, *_along(section, axis, _measures(section), styles)]
    staged = [entry for entry in section.timed if entry.row["stages"]]
    stages = [_stages(page, section.keys) for page in _pages(staged)]
    return [*stages[:1], *chosen, *stages[1:], *_errors(section)]


def _swept_axis(section: Section) -> str | None:
    """The parameter along which most shapes lie in series of at least three."""
    for axis in section.axes:
        in_series = sum(len(cases) for cases in section.along(axis).values() if len(cases) >= 3)
        if 2 * in_series > len(section.cases):
            return axis
    return None


def _measures(section: Section) -> list[Measure]:
    measures = [("Time", "median_us", "median time")]
    if section.has("busbw_gb_s"):
        return [*measures, ("busbw", "busbw_gb_s", "busbw, GB/s")]
    return [*measures, ("Throughput", *rate)] if (rate := throughput(section)) else measures


def _along(section: Section, axis: str, measures: list[Measure], styles: Styles) -> Iterator[Plot]:
    for setting, cases in section.along(axis).items():
        cases = sorted(cases, key=lambda case: case.facets[axis])
        for name, column, label in measures:
            yield from _curves(cases, axis, (_title(name, axis, setting), column, label), styles)


def _curves(cases: Cases, axis: str, measure: Measure, styles: Styles) -> Iterator[Plot]:
    title, column, label = measure
    xs, series = [case.facets[axis] for case in cases], _series(cases, column, styles)

    def draw(axes: Axes) -> None:
        from matplotlib.ticker import FixedLocator

        for style, (values, low, high) in series.items():
            dashes, every = "--" if style.hollow else "-", 1 + len(xs) // 40
            axes.plot(xs, values, linestyle=dashes, markevery=every, **style.marks)
            axes.fill_between(xs, low, high, color=style.colour, alpha=0.2, lw=0)
        if xs[0] > 0 and median(xs) < 0.45 * (xs[0] + xs[-1]):  # the values grow by a factor
            log_axis(axes.xaxis, str, "")
        axes.xaxis.set_major_locator(FixedLocator(xs, nbins=6))
        axes.xaxis.set_major_formatter(lambda x, _: fmt.value(axis, type(xs[-1])(x)))
        axes.set(xlabel=fmt.title(axis), ylabel=label)
        if column in ("median_us", "speedup"):
            log_axis(axes.yaxis, _time_tick if column == "median_us" else _RATIO, label)
        else:
            axes.set_ylim(bottom=0)

    if series:
        yield Plot(title, "" if column == "speedup" else f"Bands are {_INTERVAL}.", draw, [*series])


def _series(cases: Cases, column: str, styles: Styles) -> dict[Style, Any]:
    """For each backend that has any: its values, and the ends of their intervals, by case."""

    def with_interval(row: Row | None) -> tuple[float, ...]:
        if row is None or not is_timed(row) or not row[column]:
            return np.nan, np.nan, np.nan
        power = {"median_us": 1, "speedup": 0}.get(column, -1)  # a rate falls as the time grows
        return row[column], *(row[column] * (t / row["median_us"]) ** power for t in interval(row))

    arrays = {name: np.array([with_interval(c.rows.get(name)) for c in cases]) for name in styles}
    return {styles[name]: array.T for name, array in arrays.items() if not np.isnan(array).all()}


def _by_backend(section: Section, styles: Styles) -> Plot:
    rows = {styles[name]: section.cases[0].rows[name] for name in section.kinds}

    def draw(axes: Axes) -> None:
        for y, (style, row) in enumerate(rows.items()):
            colour = style.colour
            axes.barh(y, row["median_us"], 0.62, color=colour, ec=colour, fill=not style.hollow)
            axes.hlines(y, *interval(row), color="black")
        _time_from_zero(axes)

    lines = [style.label for style in rows]
    return Plot("Time by backend", f"Black lines are {_INTERVAL}.", draw, lines=lines)


def _by_shape(section: Section, styles: Styles) -> Iterator[Plot]:
    split = int(len(section.cases) > _MOST_LINES and len(section.keys) > 1)  # by the first key
    for setting, cases in grouped(section.cases, lambda c: c.setting(section.keys[:split])).items():
        for page in _pages(cases):
            for column, name in (("median_us", "Time"), ("roofline_pct", "Share of the roofline")):
                title = _title(name, "shape", setting)
                yield from _dots(page, section.keys[split:], column, title, styles)


def _speedups(section: Section, styles: Styles) -> list[Plot]:
    entries = (e for e in section.timed if e.row["speedup"] and is_comparable(e.row))
    rivals = grouped((e for e in entries if e.backend != section.baseline), lambda e: e.backend)
    title, shown = f"Speedup over {section.baseline}", {n: styles[n] for n in styles if n in rivals}
    if not rivals or len(section.cases) <= _MOST_LINES:
        return list(_dots(section.cases, section.keys, "speedup", title, shown))

    def draw(axes: Axes) -> None:
        for y, (name, style) in enumerate(shown.items()):
            ratios = [entry.row["speedup"] for entry in rivals[name]]
            jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(dots := _thinned(ratios)))
            axes.plot(dots, y + jitter, ".", color=style.colour, alpha=0.3, markeredgewidth=0)
            axes.plot([geometric_mean(ratios)] * 2, [y - 0.4, y + 0.4], color="black")
        axes.axvline(1, **_GUIDE)
        log_axis(axes.xaxis, _RATIO, "speedup")

    lines = [style.label for style in shown.values()]
    return [Plot(title, "A dot is a shape, and the bar is the geometric mean.", draw, lines=lines)]


def _dots(cases: Cases, keys: list[str], column: str, title: str, styles: Styles) -> Iterator[Plot]:
    """A line for each shape, with a mark on it for each backend."""
    series = _series(cases, column, styles)

    def draw(axes: Axes) -> None:
        for index, (style, (values, low, high)) in enumerate(series.items()):
            ys = np.arange(len(cases)) + 0.4 * ((index + 0.5) / len(series) - 0.5)
            axes.hlines(ys, low, high, color=style.colour, linewidth=1.2)
            axes.plot(values, ys, linestyle="", **style.marks)
        if column == "speedup":
            axes.axvline(1, **_GUIDE)
            log_axis(axes.xaxis, _RATIO, "speedup (right is faster)")
        elif column == "roofline_pct":
            axes.axvline(100, **_GUIDE)
            axes.set(xlim=(0, None), xlabel="% of the roofline")
        else:
            log_axis(axes.xaxis, _time_tick, "median time (left is faster)")

    if series:
        caption = _key_to(keys) + ("" if column == "speedup" else f"Bars are {_INTERVAL}.")
        yield Plot(title, caption.strip(), draw, [*series], [_short_name(c, keys) for c in cases])


def _rooflines(section: Section, styles: Styles) -> Iterator[Plot]:
    needed = ("flops", "bytes", "tflops", "ceiling_gb_s", "ceiling_tflops")
    entries = [e for e in section.timed if is_comparable(e.row) and all(map(e.row.get, needed))]
    for dtype, group in grouped(entries, lambda entry: entry.row["dtype"]).items():
        yield _roofline(group, "Roofline" + f": {dtype}" * ("dtype" in section.keys), styles)


def _roofline(entries: Sequence[Entry], title: str, styles: Styles) -> Plot:
    copy = median(entry.row["ceiling_gb_s"] for entry in entries)
    matmul = median(entry.row["ceiling_tflops"] for entry in entries)
    by_style = grouped(entries, lambda entry: styles[entry.backend])

    def draw(axes: Axes) -> None:
        for style, group in by_style.items():
            points = _thinned([(row["flops"] / row["bytes"], row["tflops"]) for *_, row in group])
            axes.plot(*zip(*points, strict=True), linestyle="", alpha=0.85, **style.marks)
        ridge, (low, high) = matmul / copy * 1e3, axes.xaxis.get_data_interval()
        xs = [min(low, ridge) / 2, ridge, max(high, ridge) * 2]
        axes.plot(xs, [xs[0] * copy / 1e3, matmul, matmul], **_GUIDE)
        log_axis(axes.xaxis, "{:,g}".format, "FLOPs a byte")
        log_axis(axes.yaxis, "{:,g}".format, "TFLOP/s")

    roof = f"{fmt.figure(copy)} GB/s in a copy, {fmt.figure(matmul)} TFLOP/s in a matmul"
    return Plot(title, f"The roof is what the device reached here: {roof}.", draw, [*by_style])


def _stages(entries: Sequence[Entry], keys: Sequence[str]) -> Plot:
    rows = [entry.row for entry in entries]
    names = dict.fromkeys(stage for row in rows for stage in row["stages"])
    styles = [Style(name, _STAGE_COLOURS[i % len(_STAGE_COLOURS)]) for i, name in enumerate(names)]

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
    usable = [e for e in section.timed if (t := e.row["median_us_by_rank"]) and t[1:] and all(t)]
    for count, entries in grouped(usable, lambda e: len(e.row["median_us_by_rank"])).items():
        yield _rank_plot(count, grouped(entries, lambda entry: styles[entry.backend]))


def _rank_plot(count: int, by_style: Mapping[Style, Sequence[Entry]]) -> Plot:
    def draw(axes: Axes) -> None:
        axes.axhline(1, **_GUIDE)
        for index, (style, entries) in enumerate(by_style.items()):
            times = np.array([entry.row["median_us_by_rank"] for entry in entries])  # [row, rank]
            ratios = times / times.mean(1, keepdims=True)
            xs = np.arange(count) + 0.5 * ((index + 0.5) / len(by_style) - 0.5)
            axes.vlines(xs, ratios.min(0), ratios.max(0), color=style.colour, alpha=0.45)
            axes.plot(xs, np.median(ratios, 0), linestyle="", **style.marks)
        axes.update_datalim([(0, 0.9), (0, 1.1)])
        axes.locator_params("x", integer=True)
        axes.yaxis.set_major_formatter("{x:g}x")
        axes.set(xlim=(-0.5, count - 0.5), xlabel="rank", ylabel="time over the ranks' mean")

    caption = "A mark is the median over the shapes, and its line their range."
    return Plot(f"Time by rank: {count} ranks", caption, draw, [*by_style])


def _errors(section: Section) -> list[Plot]:
    """For points that were only checked."""
    measured = [entry for entry in section.checked if share_of_tolerance(entry.row) is not None]
    by_backend = grouped(measured, lambda entry: entry.backend)
    return [_error_plot(dict(page)) for page in _pages(list(by_backend.items()))]


def _error_plot(by_backend: Mapping[str, Sequence[Entry]]) -> Plot:
    marks = [
        (_PASSED if row["status"] == "ok" else _WRONG, share_of_tolerance(row), y)
        for y, entries in enumerate(by_backend.values())
        for _, _, row in entries
    ]
    by_style = grouped(marks, lambda mark: mark[0])

    def draw(axes: Axes) -> None:
        for style, group in by_style.items():
            _, shares, ys = zip(*_thinned(group), strict=True)
            axes.plot(np.clip(shares, *_ERROR_RANGE), ys, linestyle="", alpha=0.6, **style.marks)
        axes.axvline(1, **_GUIDE)
        log_axis(axes.xaxis, _RATIO, "error over the tolerance")

    low, high = map(_RATIO, _ERROR_RANGE)
    caption = f"A mark is a shape. Errors beyond {low} and {high} are drawn there."
    return Plot("Error by backend", caption, draw, [*by_style], [*by_backend])


def _title(name: str, axis: str, setting: Setting) -> str:
    return f"{name} by {fmt.title(axis)}: {fmt.settings(setting)}".removesuffix(": ")


def _pages(items: Sequence[Any]) -> list[Sequence[Any]]:
    return [items[start : start + _MOST_LINES] for start in range(0, len(items), _MOST_LINES)]


def _short_name(case: CaseResults, keys: Sequence[str]) -> str:
    return " / ".join(fmt.value(key, content) for key, content in case.setting(keys))


def _key_to(keys: Sequence[str]) -> str:
    return f"Labels: {' / '.join(map(fmt.title, keys))}. " if keys else ""


def _thinned(items: Sequence[Any]) -> Sequence[Any]:
    """At most `_MOST_MARKS`, picked at random: every nth could always be the same setting."""
    return random.Random(0).sample(items, _MOST_MARKS) if len(items) > _MOST_MARKS else items


def _time_from_zero(axes: Axes) -> None:
    axes.xaxis.set_major_formatter(lambda x, _: _time_tick(x) if x else "0")
    axes.locator_params("x", nbins=5)
    axes.grid(False, axis="y")
    axes.set_xlabel("median time")


def _time_tick(microseconds: float) -> str:
    return fmt.duration(microseconds, "{:g}".format).replace("us", "µs")
