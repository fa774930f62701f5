"""Backends' entries: those of conf/backend, and those written into a `backends` list."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from sweeper import targets
from sweeper.config import values
from sweeper.config.catalog import Catalog
from sweeper.config.folders import BUILT_IN
from sweeper.config.grids import Grids, read_grid
from sweeper.config.overrides import literal
from sweeper.config.settings import Settings
from sweeper.config.values import Number, Section, Text, one_of
from sweeper.config.yaml_file import read_yaml
from sweeper.errors import ConfigError, brief
from sweeper.plan.build import Note
from sweeper.plan.plan import Backend, Job

_ANY = "*"  # the interface of an entry whose `prepare` is one function


class Entry(Section, frozen=True):
    """docs/adding-a-backend.md explains the fields."""

    prepare: Any = None
    options: dict[str, Any] | None = None
    grid: dict[str, Any] | None = None
    kind: Annotated[str, one_of("exact", "approximate", "bound")] | None = None
    tolerance: Annotated[Number, Field(gt=0)] | None = None
    exact_options: dict[str, Any] | None = None
    device: Annotated[str, one_of("gpu", "nvidia", "amd")] | None = None
    accepts: Annotated[list[Text], BeforeValidator(values.listed)] | None = None
    summary: Text | None = None
    imports: Text | None = None
    package: Text | None = None
    install: Text | None = None

    def applied_to(self, base: Backend, where: str) -> Backend:
        options, fields = self.options or {}, self.model_dump(exclude_none=True)
        grid = {name: axis for name, axis in base.grid.items() if name not in options}
        fields |= {"options": base.options | options, "grid": grid | read_grid(self.grid, where)}
        backend = replace(base, **{key: fields[key] for key in fields if key != "prepare"})
        if backend.tolerance is not None and backend.tolerance >= 0.5:
            raise ConfigError(f"{where}: tolerance must be under 0.5, or wrong answers would pass")
        is_sparse, is_approximate = backend.exact_options is not None, backend.kind == "approximate"
        if is_sparse and not is_approximate:
            raise ConfigError(f"{where}: exact_options is for a backend of kind: approximate")
        if is_approximate and not backend.tolerance and not is_sparse:
            raise ConfigError(f"{where}: an approximate one must declare a tolerance, under 0.5")
        return backend


class Registry:
    def __init__(self, catalog: Catalog) -> None:
        self.entries: dict[str, dict[str, Backend]] = {}  # by name, then by interface
        self.catalog, self._grids = catalog, Grids()
        folders = [Path(source.path, "backend") for source in reversed(catalog.sources)]
        files = {path.stem: path for folder in folders for path in folder.glob("[!.]*.yaml")}
        # The user's files come last, so that their entries replace built-in ones.
        for path in sorted(files.values(), key=lambda p: (BUILT_IN not in p.parents, p.stem)):
            for name, fields in read_yaml(path)[0].items():
                self._add(name, values.read(Entry, fields, f"{path}: {name}"), f"{path}: {name}")

    def serving(self, interface: str) -> list[str]:
        return [name for name, entries in self.entries.items() if {interface, _ANY} & set(entries)]

    def choose(self, listed: Any, interface: str, settings: Settings, note: Note) -> list[Backend]:
        """The backends that the key `backends` names, as they serve `interface`."""
        specs: list[object] = []
        for item in values.listed(listed):
            is_all = isinstance(item, str) and item.strip().lower() == "all"
            specs += self.serving(interface) if is_all else [item]
        if not specs:
            raise ConfigError("backends is an empty list")
        backends = [replace(self._read(spec, interface), spelling=literal(spec)) for spec in specs]
        return _distinct(self._grids.variants(backends, settings, note))

    def baseline(self, name: str | None, backends: Sequence[Backend], note: Note) -> str | None:
        names = [backend.name for backend in backends]
        if name is None or name in names:
            return name
        families = [backend.family for backend in backends]
        if ":" in name:
            name = _name_of(name)
        else:
            name = values.choice("baseline", {*names, *families, *self.entries}, name)
        if name in names or name not in families:
            return name
        note(f"The baseline is {names[families.index(name)]}, the first variant of {name}.")
        return names[families.index(name)]

    def check_whole_sweep(self, jobs: Sequence[Job], swept: bool) -> None:
        """An option is a slip only if no job has a use for it."""
        for scenario in {job.scenario for job in jobs if swept}:  # `backends` itself is an axis
            _distinct(one for job in jobs if job.scenario == scenario for one in job.backends)
        self._grids.check_all_taken()

    def _add(self, name: str, entry: Entry, where: str) -> None:
        prepare = entry.prepare
        if isinstance(prepare, dict):  # another file may serve other interfaces by this name
            bases = {interface: _bare(name, target, where) for interface, target in prepare.items()}
        elif isinstance(prepare, str) and ":" not in prepare and not prepare.endswith(".py"):
            other = values.choice("backend", self.entries, prepare, where)
            bases = {key: replace(base, name=name) for key, base in self.entries[other].items()}
        else:
            bases = {_ANY: _bare(name, prepare, where)}
        kept = self.entries.get(name, {}) if isinstance(prepare, dict) else {}
        self.entries[name] = kept | {k: entry.applied_to(base, where) for k, base in bases.items()}

    def _read(self, spec: object, interface: str) -> Backend:
        if isinstance(spec, dict):
            fields = {key: value for key, value in spec.items() if key != "name"}
            entry: Entry = values.read(Entry, fields, "backends")
            if "prepare" not in spec and "name" not in spec:
                raise ConfigError("backends: an entry needs `prepare`, as in {prepare: sdpa}")
            base = self._read(spec.get("prepare", spec.get("name")), interface)
            name = values.read(Text, spec.get("name", base.name), "backends: name")
            return entry.applied_to(replace(base, name=name), f"backends: {name}")
        text = values.read(Text, spec, "backends").strip()
        if text.endswith(".py"):
            raise ConfigError(f"backends: name the function too, as in {text}:prepare")
        if "," in text and ":" not in text:
            raise ConfigError(f"backends: write the list {brief(text)} in brackets: [{text}]")
        if ":" in text:
            backend = _bare(_name_of(text), text, "backends")
        else:
            advice = f"choose from {', '.join(self.serving(interface))}, or give file.py:function"
            name = values.choice("backend", self.entries, text, advice=advice)
            entries = self.entries[name]
            backend = entries.get(interface) or entries.get(_ANY) or Backend(name=name, target=None)
        if backend.target and not backend.imports:
            targets.check_exists(backend.target, "backends")
        return backend


def check_all_serve(jobs: Sequence[Job]) -> None:
    """A backend is a slip only if it serves no job."""
    served = {backend.family for job in jobs for backend in job.backends if backend.target}
    for job in jobs:
        for name in (one.name for one in job.backends if one.family not in served):
            raise ConfigError(f"backends: {name} does not serve {job.scenario}: see `list`")


def _distinct(backends: Iterable[Backend]) -> list[Backend]:
    """Rows tell backends apart by their names, so two that differ may not share one."""
    named: dict[str, Backend] = {}
    for backend in backends:
        if replace(named.setdefault(backend.name, backend), spelling=backend.spelling) != backend:
            advice = "name one of them, as in {name: other, prepare: ./mine.py:fast}"
            raise ConfigError(f"backends: two are named '{backend.name}': {advice}")
    return list(named.values())


def _name_of(target: str) -> str:
    source, function = targets.split(target)
    return f"{Path(source).stem if source.endswith('.py') else source}:{function}"


def _bare(name: str, target: object, where: str) -> Backend:
    if not isinstance(target, str) or not all(targets.split(target)):
        forms = "file.py:function or package.module:function"
        raise ConfigError(f"{where}: prepare must be {forms}, not {brief(target)}")
    return Backend(name=name, target=target)
