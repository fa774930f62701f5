"""Ranks the variants of an option grid, over all shapes and for each."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import geometric_mean

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.cases import Section
from sweeper.reporting.analysis.facets import grid_options
from sweeper.reporting.analysis.tables import key_cells, key_columns
from sweeper.reporting.document import Cell, Column, Table

_OVERALL = [Column("shapes"), Column("wins"), Column("time", "vs best"), Column("worst", "vs best")]
_LEGEND = "time: the geometric mean of its time over that of each shape's fastest variant"


def rankings(section: Section) -> Iterator[Table]:
    for family, by_case in section.grids.items():
        options = {e.backend: grid_options(e.row)[1] for entries in by_case for e in entries}
        names = list(dict.fromkeys(name for setting in options.values() for name in setting))
        cells = {v: [Cell(fmt.value("", options[v].get(name))) for name in names] for v in options}
        columns, title = [Column("rank"), *map(Column, names)], f"Settings of {family}"

        lines, ranks, ratios = [], [], defaultdict[str, list[float]](list)
        for entries in by_case:
            for rank, (case, variant, _) in enumerate(entries, 1):
                ratios[variant].append(ratio := case.time(variant) / case.time(entries[0].backend))
                figures = [Cell(fmt.figure(case.time(variant))), Cell(fmt.ratio(ratio))]
                shape = key_cells(case.setting(section.keys))
                lines.append([*shape, Cell(str(rank)), *cells[variant], *figures])
                ranks.append(rank)

        if len(by_case) > 1:  # a variant that lacks a shape ranks below all that have it
            order = sorted(ratios, key=lambda v: (-len(ratios[v]), geometric_mean(ratios[v])))
            best = [[Cell(str(n)), *cells[v], *_overall(ratios[v])] for n, v in enumerate(order, 1)]
            yield Table(f"{title}, over all shapes", columns + _OVERALL, best, 1, _LEGEND)
        columns = [*key_columns(section.keys, section.axes), *columns]
        columns += [Column("time", "us"), Column("vs best")]
        yield Table(f"{title}, by shape", columns, lines, len(section.keys) + 1, ranks=ranks)


def _overall(ratios: list[float]) -> list[Cell]:
    counts = (f"{len(ratios):,}", f"{ratios.count(1):,}")
    return [*map(Cell, (*counts, fmt.ratio(geometric_mean(ratios)), fmt.ratio(max(ratios))))]
