"""Messages between sweeper's processes: JSON objects, a line each, over a socket."""

import json
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

Message = dict[str, Any]


class Channel:
    """A peer that is gone raises nothing: sending does nothing, and the messages end."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._lines = connection.makefile("rb")
        self._sending = threading.Lock()

    def send(self, message: Message) -> None:
        line = json.dumps(message).encode() + b"\n"
        with self._sending, suppress(OSError):
            self.socket.sendall(line)

    def __iter__(self) -> Iterator[Message]:
        with suppress(OSError, ValueError):
            for line in self._lines:
                yield json.loads(line)

    def close(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # wakes a thread that is reading
        self._lines.close()
        self.socket.close()
