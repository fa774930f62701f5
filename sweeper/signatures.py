"""The options that backends' functions take: `python -m sweeper.signatures TARGET...`."""

import inspect
import json
import os
import subprocess
import sys

from sweeper.environment import importing_sweeper, without_secrets
from sweeper.errors import place_of
from sweeper.targets import load

ANY_OPTION = "**"
Signature = list[str] | str  # the names of the options, or why they cannot be told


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
        return f"cannot load {target}: {cause.splitlines()[0]}{place_of(error)}"
    return [ANY_OPTION if option.kind == option.VAR_KEYWORD else option.name for option in options]


if __name__ == "__main__":
    pipe = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what the imports print is no answer
    for argument in sys.argv[1:]:
        print(json.dumps(_signature(argument)), file=pipe)
    os._exit(0)  # an import may have left threads running
