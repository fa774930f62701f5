"""Python objects named in a config, as `file.py:name` or `package.module:name`."""

import hashlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from sweeper.environment import importing_sweeper, without_secrets
from sweeper.errors import ConfigError, unknown

ANY_OPTION = "**"
Signature = list[str] | str  # the names of the options, or why they cannot be told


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


def read_signatures(wanted: list[str], env: dict[str, str], timeout: float) -> dict[str, Signature]:
    """A user's file is imported in a process of its own, as it may start CUDA, crash or hang."""
    signatures = {target: _signature(target) for target in wanted if target.startswith("sweeper.")}
    env = importing_sweeper(os.environ | env)
    while left := [target for target in wanted if target not in signatures]:
        command = [sys.executable, "-m", __name__, *left]
        try:
            output = subprocess.run(command, env=env, timeout=timeout, capture_output=True).stdout
        except subprocess.TimeoutExpired as late:
            output = late.stdout or b""
        answers = [json.loads(line) for line in output.splitlines()]
        signatures |= zip(left, answers, strict=False)
        for target in left[len(answers) :][:1]:
            signatures[target] = f"the import of {target} crashed or hung"
    return signatures


def _signature(target: str) -> Signature:
    try:
        _, *options = inspect.signature(load(target)).parameters.values()
    except BaseException as error:
        cause = without_secrets(f"{type(error).__name__}: {error}", os.environ)
        return f"cannot load {target}: {cause.splitlines()[0]}"
    return [ANY_OPTION if option.kind == option.VAR_KEYWORD else option.name for option in options]


if __name__ == "__main__":
    pipe = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what the imports print is no answer
    for argument in sys.argv[1:]:
        print(json.dumps(_signature(argument)), file=pipe)
    os._exit(0)  # an import may have left threads running
