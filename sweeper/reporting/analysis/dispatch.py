"""The best checked backend for each shape, for a program that must pick one."""

from collections.abc import Sequence
from typing import Any

from sweeper.reporting.analysis.cases import CaseResults, Section
from sweeper.reporting.rows import mapping
from sweeper.results.later_columns import MODEL_COLUMNS, later_column, overlapped

_PLACE = ("run_id", "device_name", "shape_id")
_SHAPE = ("scenario", "model", "q_heads", "kv_heads", "head_dim")
_SETTING = ("tp", "dtype", "world_size", "nnodes", "mode", "l2", "label")


def dispatch(sections: Sequence[Section]) -> list[dict[str, Any]]:
    return [_entry(case) for section in sections for case in section.cases]


def _entry(case: CaseResults) -> dict[str, Any]:
    row = next(iter(case.rows.values()))
    best, second, *_ = [*(case.rows[name] for name in case.ranking), None, None]
    return {
        **{name: row[name] for name in (*_PLACE, *_SHAPE, *_SETTING)},
        **{name: later_column(row, name) for name in MODEL_COLUMNS},
        "overlap": overlapped(row),
        "env": mapping(row["env"]),
        "parameters": {name: case.facets[name] for name in row["parameters"]},
        "backend": best and best["backend"],
        "backend_options": best and mapping(best["backend_options"]),
        "point_id": best and best["point_id"],
        "median_us": best and best["median_us"],
        "runner_up": case.ranking[1] if second else None,
        "margin": second["median_us"] / best["median_us"] if best and second else None,
        "tie": len(case.leaders) > 1,
        "tied_with": case.leaders[1:],
    }
