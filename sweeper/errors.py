"""The exceptions that cross sweeper's public API, and the words of their messages."""

import difflib
import re
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

# Where code that is not the user's lies: sweeper, the standard library, and installed packages.
_NOT_THE_USERS = (f"{Path(__file__).parent}/", f"{sysconfig.get_path('stdlib')}/", "<frozen ")
_INSTALLED = re.compile(r"/(site|dist)-packages/")


class ConfigError(ValueError):
    """A config, value or file that sweeper refuses. The message names the cause and the fix."""


class Unsupported(Exception):
    """Raised by a backend to decline a shape, dtype or mode. The run goes on and does not fail."""


class Unavailable(Exception):
    """Raised by a backend whose library or hardware is missing. Say how to get it."""


class RunError(RuntimeError):
    """A sweep could not go on: a full disk, a lost node, a Slurm job that failed."""


def brief(value: object) -> str:
    """A user's value, short enough for a one-line message."""
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= 60 else text[:57] + "..."


def place_of(error: BaseException) -> str:
    """Such as ", at mine.py, line 12": the last line of the user's own code that it came through.

    Without one it is the last line outside sweeper and the standard library, or else nothing.
    """
    frames = traceback.extract_tb(error.__traceback__)
    outside = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_USERS)]
    own = [frame for frame in outside if not _INSTALLED.search(frame.filename)] or outside
    if not own:
        return ""
    return f", at {own[-1].filename.removeprefix(f'{Path.cwd()}/')}, line {own[-1].lineno}"


def unknown(
    what: str, name: object, known: Iterable[str], where: object = "", advice: str = ""
) -> ConfigError:
    """The error for a name that is not among `known`. A likely slip takes the place of `advice`."""
    names = sorted(known)
    if nearest := _nearest(str(name).lower()[:100], names):
        advice = f"did you mean '{nearest}'?"
    elif not advice:
        advice = f"choose from {', '.join(names)}" if names else "there is none to choose from"
    return ConfigError(f"{where}: unknown {what} {brief(name)}: {advice}".removeprefix(": "))


def _nearest(typed: str, names: list[str]) -> str | None:
    """The name that `typed` misspells, or the only one that it is a part of."""
    if len(nested := [name for name in names if name.lower().endswith(f".{typed}")]) == 1:
        return nested[0]  # a key without its section
    # Another number is another thing, and no slip: fp64 does not mean fp16.
    renumbered = re.compile(re.escape(typed.rstrip("0123456789")) + r"\d+")
    others = {n.lower(): n for n in names if n.lower() == typed or not renumbered.fullmatch(n)}
    close = difflib.get_close_matches(typed, others, n=1, cutoff=0.75)
    longer = [name for name in others if typed in re.split(r"[._]", name)]
    return others[(close or longer)[0]] if close or len(longer) == 1 else None
