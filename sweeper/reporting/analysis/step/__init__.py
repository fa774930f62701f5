"""The answer of `sweeper step`, with which its report opens."""

from collections.abc import Sequence

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.step import remarks
from sweeper.reporting.analysis.step.sums import steps
from sweeper.reporting.analysis.step.tables import Tables
from sweeper.reporting.document import Part
from sweeper.reporting.records import Row
from sweeper.reporting.rows import is_timed


def parts(rows: Sequence[Row]) -> list[Part]:
    """There are none for other sweeps, or where nothing was timed."""
    summed = steps(rows)
    if not any(is_timed(row) for step in summed for _, row in step.entries):
        return []
    tables = Tables(summed, with_run=len({step.entries[0].row["run_id"] for step in summed}) > 1)
    details = [table for table in (tables.by_backend(), tables.allreduces()) if table.lines]
    engines = [table for table in (tables.engines(), tables.engines_allreduces()) if table.lines]
    shown = [
        Part("Attention and all-reduces", fmt.settings(tables.common), tables=[tables.answer()]),
        Part("What is in the sum", findings=[*remarks.on_the_sums(summed)]),
        Part("Backends", findings=[*remarks.without_total(summed)], tables=details),
    ]
    if engines:
        shown.append(Part("In vLLM and SGLang", "", [*remarks.on_the_engines(summed)], engines))
    return shown
