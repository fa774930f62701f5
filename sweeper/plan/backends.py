"""Backends' entries: those of conf/backend, and those written into a `backends` list."""

import ast
import importlib.machinery
import importlib.util
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from sweeper import targets
from sweeper.errors import ConfigError
from sweeper.plan import values
from sweeper.plan.conf import BUILT_IN, Conf
from sweeper.plan.overrides import literal
from sweeper.plan.plan import Backend
from sweeper.plan.yaml_file import read_yaml

ANY = "*"  # the interface of an entry whose `prepare` is one function
_TEXTS = ("summary", "imports", "package", "install")
_KEYS = ("prepare", "options", "kind", "tolerance", "exact_options", "device", "accepts", *_TEXTS)

Registry = dict[str, dict[str, Backend]]  # name -> interface -> entry


def read_registry(conf: Conf) -> Registry:
    registry: Registry = {}
    paths = sorted(conf.files("backend").values(), key=lambda path: BUILT_IN not in path.parents)
    for path in paths:  # the user's last, so that they replace built-in entries
        for name, entry in read_yaml(path).items():
            where = f"{path}: {name}"
            entry = values.mapping(entry, where, _KEYS)
            prepare = entry.get("prepare")
            if isinstance(prepare, dict):
                registry.setdefault(name, {}).update(
                    (interface, _amend(_bare(name, target, where), entry, where))
                    for interface, target in prepare.items()
                )
            elif isinstance(prepare, str) and ":" not in prepare and not prepare.endswith(".py"):
                try:
                    bases = registry[values.choice(prepare, "backend", registry)]
                except ConfigError as error:
                    raise ConfigError(f"{where}: {error}") from None
                registry[name] = {
                    interface: _amend(replace(base, name=name), entry, where)
                    for interface, base in bases.items()
                }
            else:
                registry[name] = {ANY: _amend(_bare(name, prepare, where), entry, where)}
    return registry


def serving(interface: str, registry: Registry) -> list[str]:
    return [name for name, entries in registry.items() if {interface, ANY} & set(entries)]


def choose(listed: object, interface: str, registry: Registry) -> list[Backend]:
    """The backends that the key `backends` names, as they serve `interface`."""
    chosen: dict[str, Backend] = {}
    for item in values.listed(listed):
        everything = isinstance(item, str) and item.strip().lower() == "all"
        for spec in serving(interface, registry) if everything else [item]:
            backend = replace(_read(spec, interface, registry), spelling=literal(spec))
            claim_name(backend, chosen)
    if not chosen:
        raise ConfigError("backends is an empty list")
    return list(chosen.values())


def claim_name(backend: Backend, named: dict[str, Backend]) -> None:
    """Add `backend` to `named`. Rows tell backends apart by name, so no other may have it."""
    other = named.setdefault(backend.name, backend)
    if vars(other) | {"spelling": backend.spelling} != vars(backend):
        raise ConfigError(
            f"backends: two are named '{backend.name}': "
            "name one of them, as in {name: other, prepare: ./mine.py:fast}"
        )


def baseline_name(value: object, backends: list[Backend], registry: Registry) -> str:
    name = values.text(value, "baseline")
    if ":" in name:
        return _name_of(name)
    return values.choice(name, "baseline", {*(backend.name for backend in backends), *registry})


def _read(spec: object, interface: str, registry: Registry) -> Backend:
    if isinstance(spec, dict):
        entry = values.mapping(spec, "backends", ("name", *_KEYS))
        if "prepare" not in entry and "name" not in entry:
            raise ConfigError("backends: an entry needs `prepare`: a backend or a file.py:function")
        base = _read(entry.get("prepare", entry.get("name")), interface, registry)
        name = values.text(entry.get("name", base.name), "backends: name")
        return _amend(replace(base, name=name), entry, f"backends: {name}")
    text = values.text(spec, "backends").strip()
    if text.endswith(".py"):
        raise ConfigError(f"backends: name the function too, as in {text}:prepare")
    if "," in text and ":" not in text:
        raise ConfigError(f"backends: write the list {values.brief(text)} in brackets: [{text}]")
    if ":" in text:
        backend = _bare(_name_of(text), text, "backends")
    else:
        name = values.choice(text, "backend", registry)
        entries = registry[name]
        backend = entries.get(interface) or entries.get(ANY) or Backend(name=name, target=None)
    if backend.target and not backend.imports:
        _check_exists(backend.target)
    return backend


def _name_of(target: str) -> str:
    source, function = targets.split(target)
    return f"{Path(source).stem if source.endswith('.py') else source}:{function}"


def _bare(name: str, target: object, where: str) -> Backend:
    if not isinstance(target, str) or not all(targets.split(target)):
        raise ConfigError(
            f"{where}: prepare must be file.py:function or package.module:function, "
            f"not {values.brief(target)}"
        )
    return Backend(name=name, target=target)


def _amend(base: Backend, entry: Mapping[str, Any], where: str) -> Backend:
    given = {key: value for key, value in entry.items() if value is not None}
    changes: dict[str, Any] = {
        key: values.text(given[key], f"{where}: {key}") for key in _TEXTS if key in given
    }
    if "options" in given:
        changes["options"] = base.options | values.mapping(given["options"], f"{where}: options")
    if "exact_options" in given:
        changes["exact_options"] = values.mapping(given["exact_options"], f"{where}: exact_options")
    if "kind" in given:
        changes["kind"] = values.choice(given["kind"], "kind", ("exact", "approximate", "bound"))
    if "device" in given:
        changes["device"] = values.choice(given["device"], "device", ("gpu", "nvidia", "amd"))
    if "accepts" in given:
        changes["accepts"] = [values.text(name, where) for name in values.listed(given["accepts"])]
    if "tolerance" in given:
        changes["tolerance"] = values.positive(given["tolerance"], f"{where}: tolerance")
    backend = replace(base, **changes)
    if backend.tolerance is not None and backend.tolerance >= 0.5:
        raise ConfigError(f"{where}: tolerance must be under 0.5, or wrong answers would pass")
    if backend.exact_options is not None and backend.kind != "approximate":
        raise ConfigError(f"{where}: exact_options is for a backend of kind: approximate")
    if backend.kind == "approximate" and not backend.tolerance and backend.exact_options is None:
        raise ConfigError(f"{where}: an approximate backend must declare a tolerance, under 0.5")
    return backend


def _check_exists(target: str) -> None:
    """Refuse a mistyped target without running it: the parent must not start CUDA."""
    source, function = targets.split(target)
    path = targets.file_of(target)
    if path is None:
        package = source.split(".")[0]
        if (
            package == "__main__"
            or not package.isidentifier()
            or not (
                importlib.util.find_spec(package)
                or importlib.machinery.PathFinder.find_spec(package, [str(Path.cwd())])
            )
        ):
            raise ConfigError(f"backends: no module '{source}'; a file's name must end in .py")
        return
    try:
        names = _names_in(path, path.read_bytes())
    except OSError as error:
        raise ConfigError(f"backends: cannot read {path}: {error.strerror}") from error
    if function not in names and not names & {"*", "__getattr__", "globals"}:
        raise ConfigError(f"backends: {path}: {values.unknown('function', function, names)}")


@cache
def _names_in(path: Path, source: bytes) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError) as error:
        line, problem = getattr(error, "lineno", 1), getattr(error, "msg", error)
        raise ConfigError(f"backends: {path}, line {line}: {problem}") from error
    return (
        {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        | {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
        | {
            node.id
            for node in nodes
            if isinstance(node, ast.Name)
            and (isinstance(node.ctx, ast.Store) or node.id == "globals")
        }
    )
