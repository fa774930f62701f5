"""Tells which backend printed each part of a rank's output, and keeps each one's last lines."""

from sweeper.markers import MARKER
from sweeper.masking import Mask

_LINES, _LINE_LENGTH = 5, 200
_KEPT = 2**13  # bytes of each point: enough that a secret cut in two lies before those lines
_POINTS = 256  # a point's row is written long before so many others have printed


class Printed:
    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._tails: dict[bytes, bytes] = {}
        self._turn = self._last_heading = (b"", b"")  # a point and its backend
        self._is_in_line = False

    def for_the_log(self, data: bytes) -> bytes:
        """`data` without its markers, and with a heading wherever another backend prints."""
        first, *rest = MARKER.split(data)
        pieces = [self._headed(first)]
        for point, backend, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            self._turn = (point, backend)
            pieces.append(self._headed(text))
        return b"".join(pieces)

    def last_lines(self, point: str) -> list[str]:
        text = self._mask.text(self._tails.get(point.encode(), b"").decode(errors="replace"))
        lines = filter(None, map(str.rstrip, text[-_KEPT // 2 :].splitlines()))
        return [line[-_LINE_LENGTH:] for line in list(lines)[-_LINES:]]

    def _headed(self, text: bytes) -> bytes:
        if not text:
            return b""
        point, backend = self._turn
        self._tails[point] = (self._tails.pop(point, b"") + text[-_KEPT:])[-_KEPT:]
        if len(self._tails) > _POINTS:
            del self._tails[next(iter(self._tails))]
        if self._turn != self._last_heading:
            heading = b"[%b, point %b]\n" % (backend, point) if point else b"[sweeper]\n"
            text, self._last_heading = b"\n" * self._is_in_line + heading + text, self._turn
        self._is_in_line = not text.endswith(b"\n")
        return text
