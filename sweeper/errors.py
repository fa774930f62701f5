"""The exceptions that cross sweeper's public API."""


class ConfigError(ValueError):
    """A config, value or file that sweeper refuses. The message names the cause and the fix."""


class Unsupported(Exception):
    """Raised by a backend to decline a shape, dtype or mode. The run goes on and does not fail."""


class Unavailable(Exception):
    """Raised by a backend whose library or hardware is missing. Say how to get it."""


class RunError(RuntimeError):
    """A sweep could not go on: a full disk, a lost node, a Slurm job that failed."""
