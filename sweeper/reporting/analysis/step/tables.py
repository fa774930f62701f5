"""The tables of a step. Each has lines for every setting's decodes and for its first token."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import median

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.facets import distinguishing_keys
from sweeper.reporting.analysis.significance import RUN_TO_RUN
from sweeper.reporting.analysis.step import engines
from sweeper.reporting.analysis.step.sums import Step, Total
from sweeper.reporting.analysis.tables import key_cells, key_columns
from sweeper.reporting.document import Cell, Column, Table
from sweeper.results.terms import ALLREDUCES
from sweeper.units import format_size

_TIMES = [Column("median", "ms"), Column("slowest", "ms")]
_NOT_MEASURED, _BLANK = Cell("not measured", "warn"), Cell("")


class Tables:
    def __init__(self, steps: Sequence[Step], with_run: bool) -> None:
        self.steps = steps
        facets = {step: _facets(step, with_run) for step in steps}
        keys, common = distinguishing_keys([*facets.values()])
        self.keys = keys if "tp" in keys else [*keys, "tp"]
        self.common = tuple(pair for pair in common if pair[0] != "tp")
        self.settings = {s: tuple((k, own.get(k)) for k in self.keys) for s, own in facets.items()}

    def answer(self) -> Table:
        def lines(step: Step) -> Iterator[list[Cell]]:
            sizes = [format_size(size, rounded=True) for size in sorted(step.cache_bytes)]
            cache = Cell(fmt.span(sizes[0], sizes[-1]) if sizes else "")
            yield [*_times(step.best), _mix(step.best), _allreduces(step, step.best), cache]

        columns = [*_TIMES, _text("best mix"), _text(ALLREDUCES), Column("KV cache", "of a rank")]
        return self._table("", columns, lines)

    def by_backend(self) -> Table:
        def lines(step: Step) -> Iterator[list[Cell]]:
            totals = dict(step.totals)
            if step.best and len({*step.best.attention.values()}) > 1:
                totals = {"best mix": step.best} | totals
            least = min((total.median for total in totals.values()), default=0)
            for name, total in totals.items():
                middle, slowest = _times(total)
                if totals.keys() - {name} and total.median <= least * (1 + RUN_TO_RUN):
                    middle = replace(middle, tone="good", mark="*")
                alone = [Cell(_ms(median(total.alone)), "faint")] * in_model
                yield [Cell(name), middle, slowest, *self._shares(step, total), *alone]

        in_model = any(row["in_model_us"] for step in self.steps for _, row in step.attention)
        shares = [Column(part, "share") for part in (*self._parts, "planning")]
        columns = [_text("backend"), *_TIMES, *shares, *[Column("alone", "ms")] * in_model]
        table = self._table("By attention backend", columns, lines, more_keys=1)
        marked = any(cell.mark for line in table.lines for cell in line)
        legend = ["* the fastest, or within 2% of it"] * marked
        legend += ["alone: the median with no other kernels between the layers"] * in_model
        return replace(table, legend="   ".join(legend))

    def allreduces(self) -> Table:
        def lines(step: Step) -> Iterator[list[Cell]]:
            for cost in step.allreduces:
                yield [Cell(cost.backend), *_times(Total({ALLREDUCES: cost}))]

        table = self._table(
            "The all-reduces alone", [_text("backend"), *_TIMES], lines, more_keys=1
        )
        return replace(table, legend="The totals above hold the fastest of them.")

    def engines(self) -> Table:
        def lines(step: Step) -> Iterator[list[Cell]]:
            for engine, _, total, attention, _ in engines.choices(step):
                yield [Cell(engine), *_times(total), _mix(total), Cell(attention, is_whole=True)]

        columns = [_text("engine"), *_TIMES, _text("backend"), _text("setting")]
        return self._table("", columns, lines, more_keys=1)

    def engines_allreduces(self) -> Table:
        def lines(step: Step) -> Iterator[list[Cell]]:
            for engine, _, total, _, allreduce in engines.choices(step):
                if total and step.allreduces:
                    setting = Cell(allreduce, is_whole=True) if allreduce else _NOT_MEASURED
                    yield [Cell(engine), setting]

        columns = [_text("engine"), _text("setting")]
        return self._table("The all-reduces in those times", columns, lines, more_keys=1)

    @cached_property
    def _parts(self) -> list[str]:
        groups = dict.fromkeys(group for step in self.steps for group in step.groups)
        return [*groups, *[ALLREDUCES] * any(ALLREDUCES in step.costs for step in self.steps)]

    def _shares(self, step: Step, total: Total) -> Iterator[Cell]:
        for part in self._parts:
            if part in total.costs:
                yield Cell(fmt.percent(total.share(total.costs[part].calls)))
            else:
                yield _NOT_MEASURED if part in step.costs else _BLANK
        share, time = fmt.percent(total.share(total.planning)), median(total.planning)
        yield Cell(share, detail=fmt.duration(time)) if time else Cell("-")

    def _table(
        self,
        title: str,
        columns: list[Column],
        lines_of: Callable[[Step], Iterable[list[Cell]]],
        more_keys: int = 0,
    ) -> Table:
        keys = [*key_columns(self.keys, numeric=["tp"]), _text("step")]
        lines = [
            [*key_cells(self.settings[step]), Cell(name(step)), *line]
            for step in self.steps
            for line in lines_of(step)
        ]
        return Table(title, [*keys, *columns], lines, len(keys) + more_keys)


def name(step: Step) -> str:
    return f"decode of {step.term.batch}" if step.term.batch else "first token"


def _facets(step: Step, with_run: bool) -> dict[str, object]:
    run = {"run": step.entries[0].row["run_id"]} if with_run else {}
    return run | {k: tuple(v) if isinstance(v, list) else v for k, v in step.term.setting.items()}


def _text(title: str) -> Column:
    return Column(title, numeric=False)


def _ms(microseconds: float) -> str:
    return fmt.figure(microseconds / 1e3)


def _times(total: Total | None) -> list[Cell]:
    if total is None:
        return [Cell("no total", "warn"), _BLANK]
    detail = f"the samples: {', '.join(map(_ms, total.by_sample))}"
    return [Cell(_ms(total.median), detail=detail), Cell(_ms(max(total.by_sample)))]


def _mix(total: Total | None) -> Cell:
    groups = total.attention if total else {}
    if len(names := set(groups.values())) > 1:
        return Cell(
            ", ".join(f"{group}: {backend}" for group, backend in groups.items()),
            is_whole=len(groups) < 4,
        )
    return Cell("".join(names))


def _allreduces(step: Step, total: Total | None) -> Cell:
    if ALLREDUCES not in step.costs:
        return Cell("none")
    if not step.allreduces:
        return _NOT_MEASURED
    cost = step.allreduces[0]
    return Cell(
        f"{cost.backend}, {fmt.percent(total.share(cost.calls))}" if total else cost.backend
    )
