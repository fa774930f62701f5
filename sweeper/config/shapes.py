"""A job's shapes: which list runs, and which values replace those that its shapes hold."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sweeper.config import values
from sweeper.config.catalog import Catalog
from sweeper.config.combinations import Combination
from sweeper.config.origins import Level
from sweeper.config.trace import Trace
from sweeper.config.trace.columns import Wanted
from sweeper.contract import Param
from sweeper.dtypes import DTYPES, dtype_name
from sweeper.errors import ConfigError, unknown
from sweeper.plan.axes import Axes
from sweeper.plan.build import Note
from sweeper.targets import user_path

_SETTINGS = {  # that a shape may set, like parameters
    "dtype": Param("text", "", default="bf16", choices=tuple(DTYPES)),
    "mode": Param("text", "", default="graph", choices=("graph", "eager")),
    "l2": Param("text", "", default="warm", choices=("cold", "warm")),
}


@dataclass
class ShapeReader:
    combination: Combination
    device: str
    note: Note

    def __post_init__(self) -> None:
        self.scenario, self.settings = self.combination.scenario, self.combination.settings
        self.level = self.combination.composition.level
        self.where = self.combination.composition.where
        self.has_trace = self.scenario.trace is not None and self.settings.trace is not None

    @cached_property
    def preset(self) -> str | None:
        """None where `shapes` takes its place."""
        settings, level = self.settings, self.level
        if settings.shapes is not None and level("preset") <= max(level("shapes"), Level.SCENARIO):
            return None
        if not settings.presets:
            missing = "`presets`" if settings.shapes else "`shapes` and no `presets`"
            raise ConfigError(f"the scenario {self.combination.name} lists no {missing}")
        name = settings.on(self.device, "preset") or "full"
        return values.choice("preset", settings.presets, name)

    def replaces(self, key: str) -> bool:
        """Whether the key's value replaces the shapes' own. Otherwise it is only their default."""
        of_shapes = self.level("presets" if self.preset else "shapes")
        return self.level(key) >= Level.PARAMS or self.level(key) > max(of_shapes, Level.SCENARIO)

    @cached_property
    def swept(self) -> dict[str, list[list[Any]]]:
        """The parameters that replace the shapes' own: for each, an axis for each Hydra job."""
        swept = {}
        for name, param in self.scenario.params.items():
            if self.replaces(key := name.lower()):
                if self._left_to_trace(name):
                    raise ConfigError(f"give trace= or {name}=, not both")
                jobs = self.combination.parameters.get(name, [self.combination.values[key]])
                swept[name] = [self._axis(param, value, self.where(key)) for value in jobs]
        return swept

    def listed(self) -> Iterator[Axes]:
        """The axes of each listed shape, less the parameters that are swept or left to a trace."""
        if self._has_vectors():
            yield self._shape({}, "")
            return
        shapes, where = self.settings.shapes, self.where("shapes")
        if self.preset:
            shapes, where = self.settings.presets[self.preset], self.where(f"presets.{self.preset}")
            if self.settings.preset is None and self.preset != "full" and self.device == "cpu":
                self.note(f"On a CPU the {self.preset} shapes run; preset=full runs the full ones.")
        if not shapes:
            raise ConfigError(f"{where} is an empty list")
        for index, shape in enumerate(values.listed(shapes)):
            yield self._shape(shape, f"{where}[{index}]")

    def trace(self, shapes: list[Axes], catalog: Catalog) -> Trace | None:
        if not self.has_trace or not shapes:
            return None
        settings, requests, vector = self.settings, self.scenario.requests, str(self.scenario.trace)
        if not all(requests in axes for axes in shapes):
            raise ConfigError(f"trace needs {requests}=N, for batches of N requests")
        path = user_path(str(settings.trace))
        wanted = Wanted(settings.trace_column, settings.trace_output_column)
        if settings.trace_samples:
            trace = catalog.sample_trace(path, wanted, settings.trace_samples, settings.seed)
        else:
            trace = catalog.first_requests(path, wanted, max(max(a[requests]) for a in shapes))
        self.note(f"{vector} comes from {trace.description}.")
        if self.scenario.decodes and trace.samples and not trace.has_outputs:
            advice = "trace_output_column= names a column of them"
            self.note(f"No lengths of outputs were read, so a context is only a prompt: {advice}.")
        lengths = trace.lengths(self.scenario.decodes)
        length = replace(self.scenario.params[vector], kind="count")
        values.axis(length, [int(lengths.min()), int(lengths.max())], f"trace={path}: a length")
        return trace

    def _shape(self, shape: object, where: str) -> Axes:
        written = values.read(dict[Any, Any], shape, where)
        written = {str(key).lower(): value for key, value in written.items() if value is not None}
        keys = [*map(str.lower, self.scenario.params), *_SETTINGS, "label"]
        if others := [key for key in written if key not in keys]:
            raise unknown("key", others[0], keys, where)

        def value_of(key: str, default: Any) -> tuple[Any, str]:
            if key in written and not self.replaces(key):
                return written[key], f"{where}.{key}"
            return default, self.where(key)

        axes = {}
        for name, param in self.scenario.params.items():
            follows = self._has_vectors() and _is_length(param)
            value, origin = value_of(name.lower(), self.combination.values.get(name.lower()))
            if not (value is None or follows or name in self.swept or self._left_to_trace(name)):
                axes[name] = self._axis(param, value, origin)
        for key in _SETTINGS:
            axes[key] = self._setting(key, *value_of(key, self.settings.on(self.device, key)))
        label = values.read(values.Text | None, *value_of("label", self.settings.label))
        return axes | {"label": [label]}

    def _setting(self, key: str, value: object, where: str) -> list[str]:
        param, on_cpu = _SETTINGS[key], self.device == "cpu"
        default = "eager" if key == "mode" and on_cpu else param.default
        items = [default if item is None else item for item in values.listed(value)]
        items = [*map(dtype_name, items)] if key == "dtype" else items
        if key == "dtype" and "fp8" in items:
            advice = f"choose from {', '.join(DTYPES)}. A paged cache in fp8 is kv_dtype=fp8"
            raise unknown(key, "fp8", DTYPES, advice=advice)
        axis = values.axis(param, items, where)
        if "graph" not in axis or not on_cpu:
            return axis
        if self.level("mode") >= Level.PARAMS:
            raise ConfigError("mode=graph needs a GPU, and this run is on the CPU")
        self.note("A CPU has no graphs: shapes that ask for mode graph run eager.")
        return ["eager"]

    def _axis(self, param: Param, value: object, where: str) -> list[Any]:
        items = values.listed(value)
        if param.opt_in and param.default is None and None in items:  # as in window=null,128
            axes = ([None] if item is None else self._axis(param, item, where) for item in items)
            return list(dict.fromkeys(item for axis in axes for item in axis))
        axis = values.axis(param, value, where)
        is_range = isinstance(value, str) and ".." in value and param.kind != "text"
        if is_range and values.axis(param, str(value).split("..")[1], where) != axis[-1:]:
            self.note(f"{value} doubles from its start, so it ends at {axis[-1]}.")
        return axis

    def _has_vectors(self) -> bool:
        return any(self.scenario.params[name].kind == "lengths" for name in self.swept)

    def _left_to_trace(self, name: str) -> bool:
        is_length = _is_length(self.scenario.params[name])
        return self.has_trace and is_length and name != self.scenario.requests


def _is_length(param: Param) -> bool:
    return param.from_lengths or param.kind == "lengths"
