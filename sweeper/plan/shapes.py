"""A setup's shapes: which list runs, what the command line replaces, and how lists multiply."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from sweeper.contract import Param
from sweeper.errors import ConfigError
from sweeper.plan import values
from sweeper.plan.overrides import literal
from sweeper.plan.setups import Setup
from sweeper.targets import user_path

Grid = dict[str, list[Any]]  # the values of each key; they multiply

_SETTINGS = ("dtype", "mode", "l2")
_PAIRED = "(paired)"  # a grid's key for vectors that are swept side by side


def for_device(setup: Setup, key: str, device: str) -> Any:
    """The value of `key`: its own, or else the one that the YAML gives for this device."""
    block = "on_cpu" if device == "cpu" else "on_gpu"
    keys = ("backends", "baseline", "preset", *_SETTINGS)
    fallbacks = values.mapping(setup.config[block] or {}, f"{setup.file}: {block}", keys)
    return fallbacks.get(key) if setup.config[key] is None else setup.config[key]


def preset_of(setup: Setup, device: str) -> str | None:
    """The preset that runs, or None where `shapes` takes its place."""
    config, given = setup.config, setup.given
    if config["shapes"] is not None and ("shapes" in given or "preset" not in given):
        return None
    presets = values.mapping(config["presets"], f"{setup.file}: presets")
    if not presets:
        missing = "`presets`" if config["shapes"] else "`shapes` and no `presets`"
        raise ConfigError(f"{setup.file} lists no {missing}")
    return values.choice(for_device(setup, "preset", device) or "full", "preset", presets)


@dataclass
class Shapes:
    """Reads the shapes of one setup. `note` is told of each reading that a user should see."""

    setup: Setup
    device: str
    note: Callable[[str], None]

    def __post_init__(self) -> None:
        self.params = self.setup.scenario.params
        self.has_vectors = any(self.params[name].kind == "lengths" for name in self.setup.params)
        self.trace = self.setup.config["trace"] if self.setup.scenario.trace else None
        if self.trace is not None:
            for name in self.setup.params:
                if self._left_to_trace(name):
                    raise ConfigError(f"give trace= or {name}=, not both")
        grids = [self._grid(shape, where) for shape, where in self._listed()]
        self.labels = {label for grid in grids for label in grid["label"] if label}
        if self.setup.config["only"] is not None:
            wanted = [str(label).lower() for label in values.listed(self.setup.config["only"])]
            grids = [grid for grid in grids if str(grid["label"][0]).lower() in wanted]
        self.grids = list({repr(grid): grid for grid in grids}.values())

    def count(self, weight: str | None = None) -> int:
        """How many shapes all the jobs have, or the sum of their `weight`. None is made for it."""

        def size(name: str, axis: list[Any]) -> int:
            return sum(axis) if name == weight else len(axis)

        given = 1
        for name, axis in self.setup.params.items():
            param = self.params[name]
            read = ([one] if type(one) is int else values.sweep(param, one, name) for one in axis)
            given *= sum(size(name, own) for own in read)
        return given * sum(math.prod(itertools.starmap(size, grid.items())) for grid in self.grids)

    def count_requests(self) -> int:
        ragged = any(param.kind == "lengths" for param in self.params.values())
        return self.count(weight="batch") if ragged else 0

    def jobs(self) -> Iterator[Iterator[dict[str, Any]]]:
        """For each combination of the command line's parameters, its single shapes."""
        names = list(self.setup.params)
        axes = [
            [self._sweep(name, value, name) for value in self.setup.params[name]] for name in names
        ]
        for combination in itertools.product(*axes):
            yield self._expand(dict(zip(names, combination, strict=True)))

    def _listed(self) -> list[tuple[Any, str]]:
        config, preset = self.setup.config, preset_of(self.setup, self.device)
        if self.has_vectors:
            return [({}, "")]
        if preset is None:
            shapes, where = config["shapes"], self.setup.where("shapes")
        else:
            shapes, where = config["presets"][preset], self.setup.where(f"presets.{preset}")
            if config["preset"] is None and preset != "full" and self.device == "cpu":
                self.note(f"On a CPU the {preset} shapes run; preset=full runs the full ones.")
        if not shapes:
            raise ConfigError(f"{where} is an empty list")
        return [(shape, f"{where}[{i}]") for i, shape in enumerate(values.listed(shapes))]

    def _grid(self, shape: object, where: str) -> Grid:
        """One listed shape, less the parameters that the command line or a trace replaces."""
        if isinstance(shape, dict):
            shape = {str(key).lower(): value for key, value in shape.items()}
        own = values.mapping(shape, where, [*map(str.lower, self.params), *_SETTINGS, "label"])
        grid: Grid = {}
        for name, param in self.params.items():
            if name in self.setup.params or (self.trace is not None and self._left_to_trace(name)):
                continue
            default = self.setup.config.get(name.lower())
            if own.get(name.lower()) is not None:
                grid[name] = self._sweep(name, own[name.lower()], f"{where}.{name}")
            elif default is not None and not (self.has_vectors and _is_length(param)):
                grid[name] = self._sweep(name, default, self.setup.where(name))
        for key in _SETTINGS:
            if key in self.setup.given or own.get(key) is None:
                value, origin = for_device(self.setup, key, self.device), self.setup.where(key)
            else:
                value, origin = own[key], f"{where}.{key}"
            if value == []:
                raise ConfigError(f"{origin} is an empty list")
            read = [self._setting(key, item, origin) for item in values.listed(value)]
            grid[key] = list(dict.fromkeys(read))
        label = self.setup.given.get("label", own.get("label", self.setup.config["label"]))
        return grid | {"label": [None if label is None else values.text(label, f"{where}.label")]}

    def _setting(self, key: str, value: object, where: str) -> str:
        if key == "dtype":
            return values.dtype("bf16" if value is None else value, where)
        if key == "l2":
            return values.choice("warm" if value is None else value, where, ("cold", "warm"))
        if value is None:
            return "eager" if self.device == "cpu" else "graph"
        mode = values.choice(value, where, ("graph", "eager"))
        if mode == "graph" and self.device == "cpu":
            if "mode" in self.setup.given:
                raise ConfigError("mode=graph needs a GPU, and this run is on the CPU")
            self.note("A CPU has no graphs: shapes that ask for mode graph run eager.")
            return "eager"
        return mode

    def _sweep(self, name: str, value: object, where: str) -> list[Any]:
        param = self.params[name]
        read = values.sweep(param, value, where)
        if param.kind != "lengths" and isinstance(value, str) and ".." in value:
            end = values.sweep(param, value.split("..")[1], where)[0] if len(read) > 1 else read[0]
            if end != read[-1]:
                self.note(f"{name}={value} doubles from its start, so it ends at {read[-1]}.")
        return read

    def _left_to_trace(self, name: str) -> bool:
        return name != "batch" and _is_length(self.params[name])

    def _expand(self, given: Grid) -> Iterator[dict[str, Any]]:
        for listed in self.grids:
            grid = self._pair_vectors(listed | given)
            order = [key for key in (*self.params, _PAIRED, *_SETTINGS, "label") if key in grid]
            for combination in itertools.product(*(grid[key] for key in order)):
                shape = dict(zip(order, combination, strict=True))
                shape |= shape.pop(_PAIRED, {})
                yield shape if self.trace is None else self._with_trace(shape)

    def _pair_vectors(self, grid: Grid) -> Grid:
        """Lists of q_lens and of kv_lens, equally long, describe the same batches: pair them."""
        names = [n for n, p in self.params.items() if p.kind == "lengths" and n in grid]
        counts = {len(grid[name]) for name in names}
        if len(names) < 2 or len(counts) > 1 or counts == {1}:
            return grid
        self.note(f"The lists of {' and '.join(names)} are read in pairs, a batch for each pair.")
        rows = zip(*(grid[name] for name in names), strict=True)
        pairs = [dict(zip(names, row, strict=True)) for row in rows]
        return {key: axis for key, axis in grid.items() if key not in names} | {_PAIRED: pairs}

    def _with_trace(self, shape: dict[str, Any]) -> dict[str, Any]:
        from sweeper.plan.trace import read_trace

        if "batch" not in shape:
            raise ConfigError("trace needs batch=N, to take the first N requests")
        path = user_path(values.text(self.trace, "trace"))
        column = self.setup.config["trace_column"]
        trace = read_trace(path, shape["batch"], None if column is None else str(column))
        vector = str(self.setup.scenario.trace)
        self.note(f"{vector} comes from {path}" + (f": {trace.column}." if trace.column else "."))
        return shape | {
            vector: self._sweep(vector, trace.lengths, f"trace={literal(str(path))}")[0]
        }


def _is_length(param: Param) -> bool:
    return param.from_lengths or param.kind == "lengths"
