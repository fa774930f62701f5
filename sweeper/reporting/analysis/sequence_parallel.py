"""Holds the ways of sharing a sequence against each other, such as `ring` and `ulysses`."""

from collections import Counter
from collections.abc import Iterator, Sequence

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.cases import CaseResults, Section, in_order
from sweeper.reporting.analysis.facets import distinguishing_keys
from sweeper.reporting.analysis.tables import key_cells, key_columns
from sweeper.reporting.document import Cell, Column, Part, Remark, Table
from sweeper.reporting.rows import grouped


def parts(sections: Sequence[Section]) -> Iterator[Part]:
    """One for each run that has several scenarios whose rows list each rank's tokens."""
    sharded = [s for s in sections if any(row.get("token_lengths") for _, _, row in s.timed)]
    for run, own in grouped(sharded, lambda section: section.timed[0].row["run_id"]).items():
        if cases := _best_of_each(own):
            names = list(dict.fromkeys(name for case in cases for name in case.rows))
            is_only_run = len(own) == len(sharded)
            yield _part(
                " against ".join(names) + ("" if is_only_run else f" ({run})"), names, cases
            )


def _best_of_each(sections: Sequence[Section]) -> list[CaseResults]:
    """The shapes that several of them timed. Each scenario's best row stands for it."""
    cases: dict[frozenset[object], CaseResults] = {}
    for case in (case for section in sections for case in section.cases if case.ranking):
        best = case.rows[case.ranking[0]]
        shared = cases.setdefault(frozenset(case.facets.items()), CaseResults(case.facets, {}))
        shared.rows[best["scenario"]] = best
    return [case for case in cases.values() if len(case.rows) > 1]


def _part(title: str, names: list[str], cases: list[CaseResults]) -> Part:
    keys, common = distinguishing_keys([case.facets for case in cases])
    columns = key_columns(keys, ["seq_len", "batch", "world_size"])
    for name in names:
        columns += [Column(name, "ms"), Column("with", numeric=False, optional=True)]
    columns += [Column("quicker", numeric=False), Column("by")]
    lines = []
    for case in in_order(cases, keys):
        cells = key_cells(case.setting(keys))
        for name in names:
            row = case.rows.get(name)
            texts = (fmt.figure(row["median_us"] / 1e3), row["backend"]) if row else ("-", "")
            cells += map(Cell, texts)
        first, second = map(case.time, case.ranking[:2])
        verdict = Cell(case.winner, "good") if case.winner else Cell("a tie", "faint")
        lines.append([*cells, verdict, Cell(fmt.ratio(second / first) if case.winner else "")])
    wins = Counter(case.winner for case in cases if case.winner)
    tally = [f"{name} is quicker on {count:,}" for name, count in wins.most_common()]
    if ties := len(cases) - wins.total():
        tally.append(f"they tie on {ties:,}")
    remark = Remark(f"Of {fmt.counted(len(cases), 'shape')}, {', and '.join(tally)}.")
    legend = "Each with its best exact backend. They were timed one after the other, not in turns."
    return Part(
        title, fmt.settings(common), [remark], [Table("", columns, lines, len(keys), legend)]
    )
