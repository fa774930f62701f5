"""Text files, in UTF-8 or in the encoding that their byte-order mark names."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from sweeper.errors import ConfigError


@contextmanager
def open_text(path: Path, errors: str = "strict", pipe: bool = False) -> Iterator[TextIO]:
    """Failing to read or decode `path`, now or later, is a ConfigError."""
    try:
        if not pipe and path.exists() and not path.is_file():
            raise ConfigError(f"cannot read {path}: it is not a regular file")
        with path.open("rb") as raw:
            yield io.TextIOWrapper(raw, json.detect_encoding(raw.peek()), errors)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text: save it as UTF-8") from error


def read_text(path: Path, limit: int, errors: str = "strict", pipe: bool = False) -> str:
    """The whole of `path`, which may hold at most `limit` characters."""
    with open_text(path, errors, pipe) as file:
        text = file.read(limit + 1)
    if len(text) > limit:
        raise ConfigError(f"{path} is over the limit of {limit >> 20} MiB for such a file")
    return text
