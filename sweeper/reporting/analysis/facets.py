"""What a row asked for, and which of that tells shapes or backends apart."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from sweeper.reporting import formatting as fmt
from sweeper.reporting.records import Row
from sweeper.reporting.rows import mapping
from sweeper.results.later_columns import later_column

Facets = dict[str, Any]
Setting = tuple[tuple[str, Any], ...]

REPEAT = "repeat"  # numbers the cases that nothing else tells apart

_OFF = {"sinks": False, "kv_dtype": "auto"}  # not worth a word where all rows have them


def facets(row: Row) -> Facets:
    """What the row asked for, apart from the backend, from the general to the particular."""
    asked = {"model": row["model"], "tp": row["tp"]}
    group = later_column(row, "layer_group")
    asked[fmt.LAYERS] = group and fmt.layers(group, later_column(row, "layer_count"))
    asked["heads"] = _heads(row)
    asked |= {name: row[name] for name in ("dtype", "world_size", "nnodes")}
    asked |= {name: str(content) for name, content in mapping(row["env"]).items()}
    asked["trace"] = later_column(row, "trace")
    asked["label"] = row["label"] or None
    for name in row["parameters"]:
        asked[name] = _hashable(row.get(name))
    return asked | {"mode": row["mode"], "l2": row["l2"]}


def _heads(row: Row) -> str | None:
    heads = [row["q_heads"], row["kv_heads"], row["head_dim"]]
    if not all(heads):
        return str(heads[0]) if heads[0] else None
    v_head_dim = later_column(row, "v_head_dim") or row["head_dim"]
    return "/".join(map(str, heads + [v_head_dim] * (v_head_dim != row["head_dim"])))


def grid_options(row: Row) -> tuple[str, dict[str, Any]]:
    """For the variant `mine[block_n=16]`: `mine`, and the options that its grid swept."""
    family, _, suffix = row["backend"].partition("[")
    if not suffix:
        return family, {}
    swept = re.findall(r"(?:^|,)(\w+)=", suffix)
    return family, {k: v for k, v in mapping(row["backend_options"]).items() if k in swept}


def distinguishing_keys(shapes: Sequence[Facets]) -> tuple[list[str], Setting]:
    """The facets that name each of `shapes`, and the values that all of them share."""
    seen = {key: {shape.get(key) for shape in shapes} for key in _merged_keys(shapes)}
    vectors = [key for key in seen if any(isinstance(item, tuple) for item in seen[key])]
    keys = [key for key in seen if len(seen[key]) > 1]
    for key in ("heads", *vectors, "nnodes"):  # as a rule, these follow from the others
        fewer = [other for other in keys if other != key]
        if key in keys and _distinct(shapes, fewer) == _distinct(shapes, keys):
            keys = fewer
    evident = [*vectors, *(key for key in ("tp", "nnodes", "world_size") if seen.get(key) == {1})]
    evident += [key for key, value in _OFF.items() if seen.get(key) == {value}]
    shared = [key for key in seen if len(seen[key]) == 1 and key not in evident]
    common = tuple((key, shapes[0].get(key)) for key in shared)
    return keys, common


def name_plain_rows(shapes: Sequence[Facets]) -> None:
    """Beside a model's layer groups, the shapes that are of none need a name too."""
    if any(shape[fmt.LAYERS] for shape in shapes):
        for shape in shapes:
            shape[fmt.LAYERS] = shape[fmt.LAYERS] or "plain"


def backend_names(rows: Sequence[Row]) -> list[str]:
    """Each row's backend, with its options where one name ran with several."""
    variants = Counter(name for name, _ in {(r["backend"], r["backend_options"]) for r in rows})
    names = []
    for row in rows:
        options = mapping(row["backend_options"]) if variants[row["backend"]] > 1 else {}
        suffix = ",".join(f"{key}={content}" for key, content in options.items())
        names.append(f"{row['backend']}({suffix})" if suffix else row["backend"])
    return names


def _hashable(content: Any) -> Any:
    if isinstance(content, list):
        return tuple(content)
    return str(content) if isinstance(content, dict) else content


def _merged_keys(shapes: Sequence[Facets]) -> list[str]:
    layouts = sorted(dict.fromkeys(tuple(shape) for shape in shapes), key=len, reverse=True)
    return list(dict.fromkeys(key for layout in layouts for key in layout))


def _distinct(shapes: Sequence[Facets], keys: Sequence[str]) -> int:
    return len({tuple(shape.get(key) for key in keys) for shape in shapes})
