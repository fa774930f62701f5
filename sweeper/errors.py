"""The exceptions that cross sweeper's public API, and the words of their messages."""

import difflib
from collections.abc import Iterable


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


def unknown(what: str, name: object, known: Iterable[str], where: object = "") -> ConfigError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    names = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower()[:100], names, n=1, cutoff=0.5)
    advice = f"choose from {', '.join(names)}" if names else "there is none to choose from"
    advice = f"did you mean '{nearest[0]}'?" if nearest else advice
    return ConfigError(f"{where}: unknown {what} {brief(name)}: {advice}".removeprefix(": "))
