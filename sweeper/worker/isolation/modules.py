"""A user's modules belong to the backend that imported them, so `import kernel` finds its own."""

import copy
import pkgutil
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Self

from sweeper import targets

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()


class OwnModules:
    """The modules beside `file`, in its package, in the current folder, and on paths that it adds.

    Libraries, and whatever else the runner's own path leads to, are imported once for all. While
    it is in place, this is a finder on `sys.meta_path`.
    """

    def __init__(self, file: Path | None) -> None:
        self._file = file and file.resolve()
        folders = [str(self._file.parent)] if self._file else []
        self._beside = {module.name for module in pkgutil.iter_modules(folders)}
        self._shared_folders = {Path(entry).resolve() for entry in sys.path}
        self._shared_folders -= {Path.cwd(), *map(Path, folders)}
        self._packages: set[str] = set()  # the top-level names of its own modules
        if self._file and (package := targets.package_of(self._file)):
            self._packages.add(targets.package_name(package))
        self.imported: dict[str, ModuleType] = {}

    def copy(self) -> Self:
        other = copy.copy(self)
        other._packages = set(self._packages)
        return other

    @contextmanager
    def in_place(self) -> Iterator[None]:
        hidden = _take_out(self._packages | set(filter(self._is_anothers, self._beside)))
        sys.modules.update(self.imported)
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self.imported = _take_out(self._packages)
            sys.modules.update(hidden)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """As for a script, a module beside the file comes first, but it never hides a library."""
        if path is not None:
            return None
        spec = PathFinder.find_spec(name)
        if spec and _is_library(spec):
            return None
        on_runners_path = spec is None or _folder(spec) in {*self._shared_folders, Path.cwd()}
        if self._file and name in self._beside - {self._file.stem} and on_runners_path:
            spec = PathFinder.find_spec(name, [str(self._file.parent)])
        if spec is None or _folder(spec) in self._shared_folders:
            return None
        self._packages.add(name)
        return spec

    def _is_anothers(self, name: str) -> bool:
        """Whether a user's module from another folder, such as a scenario's, has this name."""
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if not (spec and self._file) or name == self._file.stem or _is_library(spec):
            return False
        return _folder(spec) != self._file.parent


def _take_out(packages: set[str]) -> dict[str, ModuleType]:
    if not any(name in sys.modules for name in packages):
        return {}
    names = [name for name in list(sys.modules) if name.partition(".")[0] in packages]
    return {name: sys.modules.pop(name) for name in names}


def _folder(spec: ModuleSpec) -> Path:
    """The entry of `sys.path` in which a top-level module was found."""
    return Path(next(iter(spec.submodule_search_locations or [spec.origin or ""]))).parent.resolve()


def _is_library(spec: ModuleSpec) -> bool:
    if spec.name in sys.stdlib_module_names or spec.name == "sweeper":
        return True
    folder = _folder(spec)
    return folder.is_relative_to(_STANDARD_LIBRARY) or bool(
        {"site-packages", "dist-packages"} & set(folder.parts)
    )
