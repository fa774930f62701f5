"""Text files as editors and spreadsheets save them: any byte-order mark, any line ending."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from sweeper.errors import ConfigError

_MARKS = {  # UTF-32 first: its little-endian mark starts with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open `path` for reading. Failing to read or decode it, now or later, is a ConfigError."""
    try:
        if path.exists() and not path.is_file():
            raise ConfigError(f"cannot read {path}: it is not a regular file")
        with path.open("rb") as raw:
            head = raw.read(4)
        encoding = next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)
        with path.open(encoding=encoding or "utf-8-sig") as file:
            yield file
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text: save it as UTF-8") from error


def read_text(path: Path, limit: int) -> str:
    """The whole of `path`, which may hold at most `limit` characters."""
    with open_text(path) as file:
        text = file.read(limit + 1)
    if len(text) > limit:
        raise ConfigError(f"{path} is over the limit of {limit / 2**20:g} MiB for such a file")
    return text
