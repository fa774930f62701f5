"""Rows sorted into cases, and who won each.

A case is the backends of one shape in one run. Rows of different runs never race each other: they
did not take turns on one device, so their ratio would hold the difference between the runs. Nor
do rows of different clocks.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.significance import RUN_TO_RUN
from sweeper.reporting.rows import (
    grouped,
    interval,
    is_comparable,
    is_only_checked,
    is_served,
    is_timed,
    mapping,
)
from sweeper.results.later_columns import later_column, overlapped
from sweeper.results.schema import FAILED, Row

Facets = dict[str, Any]
Setting = tuple[tuple[str, Any], ...]

_KINDS = {"approximate": 1, "bound": 2}
_REPEAT = "repeat"
_FEW_VARIANTS = 6
_OFF = {"sinks": False, "kv_dtype": "auto"}  # not worth a word where all rows have them


@dataclass(frozen=True, eq=False)
class CaseResults:
    facets: Facets
    rows: dict[str, Row]  # by the backend's name

    @cached_property
    def ranking(self) -> list[str]:
        """The backends that can win, the fastest first."""
        return sorted((name for name, row in self.rows.items() if can_win(row)), key=self.time)

    @cached_property
    def leaders(self) -> list[str]:
        """The fastest backend, and those within the noise of it."""
        return [name for name in self.ranking if not self._is_ahead(self.ranking[0], name)]

    @property
    def winner(self) -> str | None:
        return self.leaders[0] if len(self.leaders) == 1 else None

    def time(self, backend: str) -> float:
        return float(self.rows[backend]["median_us"])

    def setting(self, keys: Sequence[str]) -> Setting:
        return tuple((key, self.facets.get(key)) for key in keys)

    def _is_ahead(self, first: str, second: str) -> bool:
        fast, slow = self.time(first), self.time(second)
        # The errors of the two medians are independent, so they add in quadrature.
        fast_end, slow_end = interval(self.rows[first])[1], interval(self.rows[second])[0]
        noise = math.hypot(fast_end - fast, slow - slow_end)
        return slow - fast > max(noise, fast * RUN_TO_RUN)


class Entry(NamedTuple):
    case: CaseResults
    backend: str
    row: Row


@dataclass(frozen=True, eq=False)
class Section:
    """The cases of one scenario in one run."""

    title: str
    cases: list[CaseResults]
    keys: list[str]  # the facets that tell the cases apart
    common: Setting  # those that they share

    def entries(self) -> Iterator[Entry]:
        return (Entry(case, *item) for case in self.cases for item in case.rows.items())

    @cached_property
    def timed(self) -> list[Entry]:
        return [entry for entry in self.entries() if is_timed(entry.row)]

    @cached_property
    def checked(self) -> list[Entry]:
        """The points that were checked and not timed, with those that failed beside them."""
        timed = {entry.case for entry in self.timed}
        entries = [
            entry
            for entry in self.entries()
            if is_only_checked(entry.row)
            or (entry.row["status"] in FAILED and entry.case not in timed)
        ]
        # Where all failed, nothing tells which kind of run it was. A wrong row was checked, though.
        telling = ("ok",) if timed else ("ok", "wrong")
        return entries if any(entry.row["status"] in telling for entry in entries) else []

    @cached_property
    def kinds(self) -> dict[str, str]:
        """The kind of each backend that has a time: the baseline first, and bounds last."""
        kinds = {name: row["kind"] or "" for _, name, row in self.timed}
        order = sorted(kinds, key=lambda name: (name != self.baseline, _KINDS.get(kinds[name], 0)))
        return {name: kinds[name] for name in order}

    @cached_property
    def baseline(self) -> str | None:
        """What the speedups are against, if there are any."""
        names = {row["baseline"] for _, _, row in self.timed if row["speedup"]}
        if len(names) > 1 or None in names:
            return "its baseline"
        return names.pop() if names else None

    @cached_property
    def axes(self) -> list[str]:
        """The numeric keys, the one with the most values first."""
        keys = [key for key in self.keys if key != _REPEAT]
        values = {key: {case.facets.get(key) for case in self.cases} for key in keys}
        numeric = [key for key in values if all(type(v) in (int, float) for v in values[key])]
        return sorted(numeric, key=lambda key: -len(values[key]))

    @cached_property
    def grids(self) -> dict[str, list[list[Entry]]]:
        """For each backend with several variants: those of each case, the fastest first."""
        variants = (e for e in self.timed if is_comparable(e.row) and grid_options(e.row)[1])
        families = grouped(variants, lambda entry: grid_options(entry.row)[0])
        return {
            family: [sorted(one, key=lambda e: e.row["median_us"]) for one in by_case.values()]
            for family, entries in families.items()
            if len(by_case := grouped(entries, lambda entry: entry.case)) < len(entries)
        }

    @cached_property
    def condensed(self) -> "Section":
        """Of a large grid, only the variants that come first or second on some shape."""
        hidden: set[str] = set()
        for by_case in self.grids.values():
            if len(names := {entry.backend for one in by_case for entry in one}) > _FEW_VARIANTS:
                hidden |= names - {entry.backend for one in by_case for entry in one[:2]}
        hidden -= {self.baseline}
        rows = ({k: row for k, row in c.rows.items() if k not in hidden} for c in self.cases)
        cases = list(map(CaseResults, (case.facets for case in self.cases), rows))
        return replace(self, cases=cases) if hidden else self

    def along(self, key: str) -> dict[Setting, list[CaseResults]]:
        """The cases that differ in `key` alone, by what they share."""
        others = [other for other in self.keys if other != key]
        return grouped(self.cases, lambda case: case.setting(others))

    def name(self, case: CaseResults) -> str:
        return fmt.settings(case.setting(self.keys))

    def place(self, entry: Entry) -> str:
        return f"{entry.backend} at {self.name(entry.case)}" if self.keys else entry.backend

    def has(self, column: str) -> bool:
        return any(row[column] for _, _, row in self.timed)


def sections(rows: Sequence[Row]) -> list[Section]:
    several_runs = len({row["run_id"] for row in rows}) > 1
    result = []
    served = filter(is_served, rows)
    for (run, scenario), group in grouped(served, lambda r: (r["run_id"], r["scenario"])).items():
        cases = _cases(group)
        keys, common = distinguishing_keys([case.facets for case in cases])
        if not any(map(is_timed, group)):
            common = tuple(pair for pair in common if pair[0] != fmt.CLOCK)
        title = f"{scenario} ({run})" if several_runs else scenario
        result.append(Section(title, in_order(cases, keys), keys, common))
    return result


def can_win(row: Row) -> bool:
    return is_comparable(row) and row["kind"] == "exact"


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


def _cases(rows: Sequence[Row]) -> list[CaseResults]:
    cases: dict[tuple[Any, int], CaseResults] = {}
    seen: Counter[tuple[Any, str]] = Counter()
    for name, row in zip(backend_names(rows), rows, strict=True):
        clock = overlapped(row)
        shape = (row["shape_id"] or tuple(facets(row).items()), clock)
        seen[shape, name] += 1
        key = (shape, seen[shape, name])
        if key not in cases:
            cases[key] = CaseResults(facets(row) | {fmt.CLOCK: clock}, {})
        cases[key].rows[name] = row
    name_plain_rows([case.facets for case in cases.values()])
    # A point that is there twice, or shapes whose difference a user has dropped, get a number.
    alike = grouped(cases.values(), lambda case: tuple(case.facets.items())).values()
    if len(alike) < len(cases):
        for twins in alike:
            for number, case in enumerate(twins, 1):
                case.facets[_REPEAT] = number
    return list(cases.values())


def _hashable(content: Any) -> Any:
    if isinstance(content, list):
        return tuple(content)
    return str(content) if isinstance(content, dict) else content


def _merged_keys(shapes: Sequence[Facets]) -> list[str]:
    layouts = sorted(dict.fromkeys(tuple(shape) for shape in shapes), key=len, reverse=True)
    return list(dict.fromkeys(key for layout in layouts for key in layout))


def _distinct(shapes: Sequence[Facets], keys: Sequence[str]) -> int:
    return len({tuple(shape.get(key) for key in keys) for shape in shapes})


def in_order(cases: list[CaseResults], keys: Sequence[str]) -> list[CaseResults]:
    """Numbers ascending, and other values in the order in which they first came."""
    first: dict[tuple[str, Any], int] = {}

    def position(case: CaseResults) -> list[tuple[int, float]]:
        return [
            (0, v) if type(v) in (int, float) else (1, first.setdefault((key, v), len(first)))
            for key, v in case.setting(keys)
        ]

    return sorted(cases, key=position)
