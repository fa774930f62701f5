"""The plots of a section. Which ones it gets follows from its columns, never from its name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from statistics import geometric_mean, mean, median
from typing import TYPE_CHECKING, Any

import numpy as np

from sweeper.report import words
from sweeper.report.canvas import Plot, log_axis, marks, ticked_axis
from sweeper.report.palette import Look
from sweeper.report.races import Race, Section, Setting
from sweeper.report.rows import grouped, interval, is_telling, is_timed
from sweeper.report.tables import throughput
from sweeper.results.schema import Row

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Looks = Mapping[str, Look]

_INTERVAL = "the median's 95% interval, or under 6 samples their range"
_MOST_LINES = 32  # of a chart with a line for each shape
_FEW_SERIES = 3
_MOST_MARKS = 1500  # of one backend in a cloud of points
_GUIDE: dict[str, Any] = {"color": "#6b7480", "linewidth": 1, "zorder": 1.5}
_STAGE_COLOURS = ("#c3cad5", "#3b4556", "#8592a6", "#e2d5b5", "#8a7a55")  # none is a backend's


def plots(section: Section, looks: Looks) -> list[Plot]:
    """The section's plots, the most telling first. Nothing is drawn yet."""
    if not section.timed:
        return []
    whole = [*_roofline(section, looks), *_ranks(section, looks)]
    if len(section.races) == 1:
        found = [_by_backend(section, looks), *whole]
    elif (axis := _swept_axis(section)) is None:
        found = [*_speedups(section, looks), *_by_shape(section, looks), *whole]
    elif len(section.along(axis)) <= _FEW_SERIES:
        found = [*_along(section, axis, looks), *_speedups_along(section, axis, looks), *whole]
    else:
        found = [*_speedups(section, looks), *whole, *_along(section, axis, looks)]
    stages = list(_stages(section))
    return [*stages[:1], *found, *stages[1:]]


def _swept_axis(section: Section) -> str | None:
    """The parameter along which most shapes lie in series of at least three."""
    for axis in section.axes:
        if 2 * sum(len(r) for r in section.along(axis).values() if len(r) >= 3) > len(
            section.races
        ):
            return axis
    return None


def _along(section: Section, axis: str, looks: Looks) -> Iterator[Plot]:
    measures = [("Time", "median_us", "median time")]
    if section.has("busbw_gb_s"):
        measures.append(("busbw", "busbw_gb_s", "busbw, GB/s"))
    elif rate := throughput(section):
        measures.append(("Throughput", *rate))
    for setting, races in section.along(axis).items():
        for name, column, label in measures:
            yield from _curves(races, axis, column, label, _over(name, axis, setting), looks)


def _speedups_along(section: Section, axis: str, looks: Looks) -> Iterator[Plot]:
    if _speedup_rows(section):
        label = f"speedup over {section.baseline}"
        for setting, races in section.along(axis).items():
            yield from _curves(
                races, axis, "speedup", label, _over("Speedup", axis, setting), looks
            )


def _over(name: str, axis: str, setting: Setting) -> str:
    return f"{name} by {words.title(axis)}: {words.settings(setting)}".removesuffix(": ")


def _curves(
    races: Sequence[Race], axis: str, column: str, label: str, title: str, looks: Looks
) -> Iterator[Plot]:
    races = sorted(races, key=lambda race: race.facets[axis])
    xs = [race.facets[axis] for race in races]
    # backend -> [shape, (value, one end of its interval, the other)], NaN where there is none
    curves = {
        name: np.array([_with_interval(race.rows.get(name), column) for race in races])
        for name in looks
        if any(name in r.rows and is_timed(r.rows[name]) and r.rows[name][column] for r in races)
    }

    def draw(axes: Axes) -> None:
        for name, curve in curves.items():
            look = looks[name]
            dashes, every = "--" if look.hollow else "-", 1 + len(xs) // 40
            axes.plot(xs, curve[:, 0], linestyle=dashes, markevery=every, **marks(look))
            axes.fill_between(xs, curve[:, 1], curve[:, 2], color=look.colour, alpha=0.2, lw=0)
        margin = (xs[-1] / xs[0]) ** 0.04 if xs[0] > 0 and xs[1:] else 1.1
        start = xs[0] / margin if xs[0] > 0 else xs[0] - 0.04 * (xs[-1] - xs[0] or 1)
        ticked_axis(
            axes, "x", (start, xs[-1] * margin), _spaced(xs), lambda x: words.value(axis, x)
        )
        shown = np.concatenate(list(curves.values())).ravel()
        if column in ("median_us", "speedup"):
            write = _time_tick if column == "median_us" else _ratio_tick
            log_axis(axes, "y", shown[shown > 0], write)
        else:
            axes.set_ylim(bottom=0)
        axes.set(xlabel=words.title(axis), ylabel=label)

    caption = "" if column == "speedup" else f"Bands are {_INTERVAL}."
    if curves:
        yield Plot(title, caption, draw, [looks[name] for name in curves])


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


def _by_backend(section: Section, looks: Looks) -> Plot:
    rows = {name: section.races[0].rows[name] for name in section.kinds}

    def draw(axes: Axes) -> None:
        for y, (name, row) in enumerate(rows.items()):
            look = looks[name]
            axes.barh(
                y, row["median_us"], 0.62, color=look.colour, ec=look.colour, fill=not look.hollow
            )
            axes.hlines(y, *interval(row), color="black")
        _time_from_zero(axes)

    caption = f"Black lines are {_INTERVAL}."
    return Plot("Time by backend", caption, draw, lines=[looks[name].label for name in rows])


def _by_shape(section: Section, looks: Looks) -> Iterator[Plot]:
    groups: dict[Setting, list[Race]] = {(): section.races}
    if len(section.races) > _MOST_LINES and section.keys[1:]:
        groups = grouped(section.races, lambda race: race.setting(section.keys[:1]))
    for setting, races in groups.items():
        keys = section.keys[len(setting) :]
        for start in range(0, len(races), _MOST_LINES):
            for column, name in (("median_us", "Time"), ("roofline_pct", "Share of the roofline")):
                own = races[start : start + _MOST_LINES]
                yield from _dots(own, keys, column, _over(name, "shape", setting), looks)


def _speedup_rows(section: Section) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {}
    for _, name, row in section.timed:
        if row["speedup"] and is_telling(row) and name != section.baseline:
            found.setdefault(name, []).append(row["speedup"])
    return found


def _speedups(section: Section, looks: Looks) -> Iterator[Plot]:
    if not (speedups := _speedup_rows(section)):
        return
    title = f"Speedup over {section.baseline}"
    if len(section.races) <= _MOST_LINES:
        yield from _dots(
            section.races,
            section.keys,
            "speedup",
            title,
            {n: looks[n] for n in looks if n in speedups},
        )
        return

    def draw(axes: Axes) -> None:
        for y, (name, own) in enumerate(speedups.items()):
            shown = _thinned(own)
            jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(shown))
            axes.plot(
                shown, y + jitter, ".", color=looks[name].colour, alpha=0.3, markeredgewidth=0
            )
            axes.plot([geometric_mean(own)] * 2, [y - 0.4, y + 0.4], color="black")
        axes.axvline(1, **_GUIDE)
        log_axis(axes, "x", [1, *(item for own in speedups.values() for item in own)], _ratio_tick)
        axes.set_xlabel("speedup")

    lines = [looks[name].label for name in speedups]
    yield Plot(title, "A dot is a shape, and the bar is the geometric mean.", draw, lines=lines)


def _dots(
    races: Sequence[Race], keys: Sequence[str], column: str, title: str, looks: Looks
) -> Iterator[Plot]:
    """A line for each shape, with a mark on it for each backend."""
    # backend -> [shape, (value, one end of its interval, the other)]
    found = {n: np.array([_with_interval(r.rows.get(n), column) for r in races]) for n in looks}
    dots = {name: own for name, own in found.items() if not np.isnan(own).all()}

    def draw(axes: Axes) -> None:
        for index, (name, own) in enumerate(dots.items()):
            ys = np.arange(len(races)) + 0.4 * ((index + 0.5) / len(dots) - 0.5)
            axes.hlines(ys, own[:, 1], own[:, 2], color=looks[name].colour, linewidth=1.2)
            axes.plot(own[:, 0], ys, linestyle="", **marks(looks[name]))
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
        lines = [_short_name(race, keys) for race in races]
        yield Plot(title, caption.strip(), draw, [looks[name] for name in dots], lines)


def _roofline(section: Section, looks: Looks) -> Iterator[Plot]:
    needed = ("flops", "bytes", "tflops", "ceiling_gb_s", "ceiling_tflops")
    entries = [e for e in section.timed if is_telling(e[2]) and all(e[2][name] for name in needed)]
    for dtype, own in grouped(entries, lambda entry: entry[2]["dtype"]).items():
        title = f"Roofline: {dtype}" if "dtype" in section.keys else "Roofline"
        yield _roofline_of(grouped(own, lambda entry: entry[1]), title, looks)


def _roofline_of(
    entries: Mapping[str, Sequence[tuple[Race, str, Row]]], title: str, looks: Looks
) -> Plot:
    rows = [row for own in entries.values() for _, _, row in own]
    copy = median(row["ceiling_gb_s"] for row in rows)
    matmul = median(row["ceiling_tflops"] for row in rows)

    def draw(axes: Axes) -> None:
        intensities = [row["flops"] / row["bytes"] for row in rows]
        ridge = matmul / copy * 1e3
        xs = [min(*intensities, ridge) / 2, ridge, max(*intensities, ridge) * 2]
        roof = [xs[0] * copy / 1e3, matmul, matmul]
        axes.plot(xs, roof, **_GUIDE)
        for name, own in entries.items():
            points = _thinned([(row["flops"] / row["bytes"], row["tflops"]) for _, _, row in own])
            axes.plot(*zip(*points, strict=True), linestyle="", alpha=0.85, **marks(looks[name]))
        log_axis(axes, "x", xs, "{:,g}".format)
        log_axis(axes, "y", [*roof, *(row["tflops"] for row in rows)], "{:,g}".format)
        axes.set(xlabel="FLOPs a byte", ylabel="TFLOP/s")

    caption = (
        f"The roof is what the device reached in this run: {words.figure(copy)} GB/s in a copy, "
        f"{words.figure(matmul)} TFLOP/s in a matmul."
    )
    return Plot(title, caption, draw, [look for name, look in looks.items() if name in entries])


def _stages(section: Section) -> Iterator[Plot]:
    staged = [entry for entry in section.timed if entry[2]["stages"]]
    for start in range(0, len(staged), _MOST_LINES):
        yield _stacked(staged[start : start + _MOST_LINES], section.keys)


def _stacked(entries: Sequence[tuple[Race, str, Row]], keys: Sequence[str]) -> Plot:
    rows = [row for _, _, row in entries]
    names = dict.fromkeys(stage for row in rows for stage in row["stages"])
    looks = [Look(n, _STAGE_COLOURS[i % len(_STAGE_COLOURS)]) for i, n in enumerate(names)]

    def draw(axes: Axes) -> None:
        ys, left = np.arange(len(rows)), np.zeros(len(rows))
        for look in looks:
            widths = np.array([row.get(f"{look.label}_us") or 0 for row in rows])
            axes.barh(ys, widths, 0.62, left, color=look.colour)
            left = left + widths
        axes.vlines([row["median_us"] for row in rows], ys - 0.42, ys + 0.42, color="black")
        _time_from_zero(axes)

    lines = [f"{_short_name(race, keys)}: {name}".removeprefix(": ") for race, name, _ in entries]
    caption = f"{_key_to(keys)}Each stage is timed alone; the black line is the whole call."
    return Plot("Stages", caption, draw, looks, lines)


def _ranks(section: Section, looks: Looks) -> Iterator[Plot]:
    times = [(name, row["median_us_by_rank"]) for _, name, row in section.timed]
    usable = [(name, own) for name, own in times if own and len(own) > 1 and all(own)]
    for count, entries in grouped(usable, lambda entry: len(entry[1])).items():
        by_backend = grouped(entries, lambda entry: entry[0])
        shares = {
            name: np.array([np.array(own) / mean(own) for _, own in rows])  # [row, rank]
            for name, rows in by_backend.items()
        }
        yield _rank_plot(count, shares, looks)


def _rank_plot(count: int, shares: Mapping[str, np.ndarray[Any, Any]], looks: Looks) -> Plot:
    def draw(axes: Axes) -> None:
        axes.axhline(1, **_GUIDE)
        for index, (name, own) in enumerate(shares.items()):
            xs = np.arange(count) + 0.5 * ((index + 0.5) / len(shares) - 0.5)
            axes.vlines(xs, own.min(0), own.max(0), color=looks[name].colour, alpha=0.45)
            axes.plot(xs, np.median(own, 0), linestyle="", **marks(looks[name]))
        low, high = axes.get_ylim()
        axes.set(xlim=(-0.5, count - 0.5), ylim=(min(low, 0.9), max(high, 1.1)))
        axes.set_xticks(range(0, count, 1 + (count - 1) // 16))
        axes.yaxis.set_major_formatter(lambda y, _: _ratio_tick(y))
        axes.locator_params("y", nbins=6, steps=[1, 2, 5, 10])
        axes.set(xlabel="rank", ylabel="time over the ranks' mean")

    caption = "A mark is the median over the shapes, and its line their range."
    legend = [look for name, look in looks.items() if name in shares]
    return Plot(f"Time by rank: {count} ranks", caption, draw, legend)


def _short_name(race: Race, keys: Sequence[str]) -> str:
    return " / ".join(words.value(key, content) for key, content in race.setting(keys))


def _key_to(keys: Sequence[str]) -> str:
    return f"Labels: {' / '.join(map(words.title, keys))}. " if keys else ""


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
