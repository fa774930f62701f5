"""The command line: picks the command, and turns sweeper's errors into a message and a status."""

import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import yaml

import sweeper
from sweeper.environment import without_secrets
from sweeper.errors import ConfigError, RunError, unknown
from sweeper.launch.signals import exit_on_interrupt

_HELP = Path(__file__).parent / "conf/hydra/help/default.yaml"
_COMMANDS = {"list": "listing"} | {name: name for name in ("step", "resume", "report", "compare")}


def program() -> int:
    """`main`, in a process of its own."""
    # Importing torch makes a million objects, and the collector would go through them again and
    # again: on the way, and once more at the exit.
    gc.set_threshold(100_000)
    exit_on_interrupt()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may hold what the locale cannot print
        sys.stdout.reconfigure(errors="backslashreplace")
    status = main()
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        status = _dispatch(words)
        sys.stdout.flush()
        return status
    except (ConfigError, RunError) as error:
        print(f"sweeper: {without_secrets(str(error), os.environ)}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `sweeper list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _dispatch(words: list[str]) -> int:
    bare = [word for word in words if word not in ("-m", "--multirun")]
    if bare and bare[0] in _COMMANDS:
        module, words = _COMMANDS[bare[0]], bare[1:]
    elif not bare or {"-h", "--help"} & set(bare) or bare == ["help"]:
        print(yaml.safe_load(_HELP.read_text())["template"], end="")  # Hydra takes 0.5 s to start
        return 0 if bare else 2
    elif bare == ["--version"]:
        print(f"sweeper {sweeper.__version__}")
        return 0
    elif bare[0].isidentifier():
        error = unknown("command", bare[0], _COMMANDS)
        raise ConfigError(f"{error} (a sweep starts with scenario=NAME)")
    else:
        module = "sweep"
    if "" not in sys.path:  # the installed command finds the user's modules, as `python -m` does
        sys.path.append("")
    return int(importlib.import_module(f"sweeper.commands.{module}").main(words))
