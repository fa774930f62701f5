"""Python objects named in a config, as `file.py:name` or `package.module:name`."""

import hashlib
import importlib
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any


def user_path(text: str | os.PathLike[str]) -> Path:
    """With `~` read as a shell reads it: that of an unknown user stays, where pathlib raises."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def split(target: str) -> tuple[str, str]:
    source, _, name = target.rpartition(":")
    return source, name


def file_of(target: str) -> Path | None:
    source, _ = split(target)
    return user_path(source) if source.endswith(".py") else None


def load(target: str) -> Any:
    source, name = split(target)
    path = file_of(target)
    if path is None:
        return getattr(importlib.import_module(source), name)
    path = path.resolve()
    module_name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}".replace(".", "_")
    if module_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(module_name, path)
        assert spec is not None
        if str(path.parent) not in sys.path:  # so that it can import its neighbours
            sys.path.append(str(path.parent))
        sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
        try:  # from the source: cached bytecode misses an edit made within the same second
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[module_name]
            raise
    return getattr(sys.modules[module_name], name)
