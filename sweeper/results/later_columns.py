"""Reads the columns that came after release 0.1, whose names a scenario may have taken first."""

import math
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

# Beside a scenario's own values of another type, the flags are stored as text.
_FLAGS = {"True": True, "False": False}
MODEL_COLUMNS = {"v_head_dim": int, "layer_group": str, "layer_count": int, "left_out": list}
LATER_COLUMNS = MODEL_COLUMNS | {"trace": str, "trace_hash": str}
LATER_COLUMNS |= {"phase": str, "calls": int, "terms": str}
LATER_COLUMNS |= dict.fromkeys(["link_us", "link_min_us", "host_by_rank"], list)
LATER_COLUMNS |= dict.fromkeys(["gpu_uuid_by_rank", "pci_address_by_rank"], list)
LATER_COLUMNS |= {"log_file": str, "log_tail": list, "git_commit": str, "git_clean": bool}


def overlapped(row: Mapping[str, Any]) -> bool | None:
    """Whether the calls were timed back to back. None if a scenario's own column hides that."""
    if _is_of_0_1(row):
        return True
    if "overlap" in (row.get("parameters") or ()):
        return None
    if (stored := row.get("overlap")) is None:
        return True
    return stored if isinstance(stored, bool) else _FLAGS.get(str(stored))


def plan_time(row: Mapping[str, Any]) -> float | None:
    """`plan_us`, unless that is a parameter, a stage or another column of the scenario's."""
    time = row.get("plan_us")
    if not isinstance(time, int | float) or not 0 < time < math.inf or _is_of_0_1(row):
        return None
    is_own = "plan_us" in (row.get("parameters") or ()) or "plan" in (row.get("stages") or ())
    return None if is_own else time


def later_column(row: Mapping[str, Any], name: str) -> Any:
    """One of LATER_COLUMNS, or None where it is a parameter or column of the scenario's."""
    content = row.get(name)
    if not isinstance(content, LATER_COLUMNS[name]) or name in (row.get("parameters") or ()):
        return None
    return None if _is_of_0_1(row) else content


def with_overlap(table: pa.Table) -> pa.Table:
    """The table with `overlap` true in older rows. A scenario's own column stays as it is."""
    names = table.column_names
    if "overlap" not in names:
        place = names.index("iterations") + 1 if "iterations" in names else len(names)
        return table.add_column(place, "overlap", pa.repeat(True, len(table)))
    column = table["overlap"]
    if not column.null_count or column.type not in (pa.bool_(), pa.null()):
        return table
    telling = [name for name in ("overlap", "parameters", "sweeper_version") if name in names]
    for row in table.select(telling).to_pylist():
        is_set_by_0_1 = row["overlap"] is not None and _is_of_0_1(row)
        if is_set_by_0_1 or "overlap" in (row.get("parameters") or ()):
            return table
    filled = column.cast(pa.bool_()).fill_null(True)
    return table.set_column(names.index("overlap"), "overlap", filled)


def _is_of_0_1(row: Mapping[str, Any]) -> bool:
    return f"{row.get('sweeper_version')}.".startswith("0.1.")
