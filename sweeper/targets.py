"""Python objects named in a config, as `file.py:name` or `package.module:name`."""

import hashlib
import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
from pathlib import Path
from typing import Any

from sweeper.errors import ConfigError, unknown

_RELATIVE_IMPORT = re.compile(rb"^[ \t]*from +(\.+)[\w. ]*\bimport\b", re.MULTILINE)
_MODULE_NAMES: dict[Path, str] = {}  # of the files that have been loaded


def user_path(text: str | os.PathLike[str]) -> Path:
    """With `~` read as a shell reads it: that of an unknown user stays, where pathlib raises."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def split(target: str) -> tuple[str, str]:
    source, _, name = target.rpartition(":")
    return source, name


def file_of(target: str) -> Path | None:
    source, _ = split(target)
    return user_path(source) if source.endswith(".py") else None


def package_of(file: Path) -> Path | None:
    """For a file with relative imports, the folder of its outermost package."""
    dots = [len(match) for match in _RELATIVE_IMPORT.findall(file.read_bytes())]
    if not dots:
        return None
    folder = file.parents[min(max(dots), len(file.parents)) - 1]
    while (folder.parent / "__init__.py").exists() and folder.parent.name:
        folder = folder.parent
    return folder


def package_name(folder: Path) -> str:
    """The folder's own, unless that would hide a library, as kernels/triton/ would."""
    name, installed = folder.name, [entry for entry in sys.path if entry.endswith("-packages")]
    library = importlib.machinery.PathFinder.find_spec(name, installed)
    if library or name in sys.stdlib_module_names or "." in name:
        return _unique_name(folder)
    return name


def load(target: str) -> Any:
    source, name = split(target)
    if (path := file_of(target)) is None:
        return getattr(importlib.import_module(source), name)
    path = path.resolve()
    if (module_name := _MODULE_NAMES.get(path)) is None or not _is_of(module_name, path):
        if str(path.parent) not in sys.path:  # so that it can import its neighbours
            sys.path.append(str(path.parent))
        module_name = _MODULE_NAMES[path] = _enter_package(path)
        if not _is_of(module_name, path):  # its package may have imported it
            _execute(module_name, path)
    return getattr(sys.modules[module_name], name)


def forget() -> None:
    """The next `load` of a file reads it again."""
    while _MODULE_NAMES:
        sys.modules.pop(_MODULE_NAMES.popitem()[1], None)


def _unique_name(path: Path) -> str:
    return f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}".replace(".", "_")


def _is_of(module_name: str, path: Path) -> bool:
    return getattr(sys.modules.get(module_name), "__file__", None) == str(path)


def _enter_package(path: Path) -> str:
    """Imports the packages around a file that needs them. Returns the name for its module."""
    if (folder := package_of(path)) is None:
        return _unique_name(path)
    top = package_name(folder)
    if str(folder) not in getattr(sys.modules.get(top), "__path__", ()):
        for other in [name for name in sys.modules if name.partition(".")[0] == top]:
            del sys.modules[other]  # of another checkout
        if (folder / "__init__.py").exists():
            _execute(top, folder / "__init__.py")
        else:
            spec = importlib.machinery.ModuleSpec(top, None, is_package=True)
            spec.submodule_search_locations = [str(folder)]
            sys.modules[top] = importlib.util.module_from_spec(spec)
    package = ".".join([top, *path.parent.relative_to(folder).parts])
    importlib.import_module(package)
    return package if path.stem == "__init__" else f"{package}.{path.stem.replace('.', '_')}"


def _execute(module_name: str, path: Path) -> None:
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec is not None
    sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
    try:  # from the source: cached bytecode misses an edit made within the same second
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[module_name]
        raise


def check_exists(target: str, where: str) -> None:
    """Refuse a mistyped target without running it, as a backend's file may start CUDA."""
    source, name = split(target)
    if (path := file_of(target)) is None:
        package = source.split(".")[0]
        nearby = importlib.machinery.PathFinder.find_spec(package, [str(Path.cwd())])
        is_name = package.isidentifier() and package != "__main__"
        if not is_name or not (nearby or importlib.util.find_spec(package)):
            raise ConfigError(f"{where}: no module '{source}'; a file's name must end in .py")
        return
    try:
        text = path.read_bytes()
        names = compile(text, path, "exec", dont_inherit=True).co_names
    except OSError as error:
        raise ConfigError(f"{where}: cannot read {path}: {error.strerror}") from error
    except (SyntaxError, ValueError) as error:
        line, problem = getattr(error, "lineno", 1), getattr(error, "msg", error)
        raise ConfigError(f"{where}: {path}, line {line}: {problem}") from error
    if name not in names and not re.search(rb"import\s*\*|global|__getattr__", text):
        raise unknown("function", name, names, f"{where}: {path}")
