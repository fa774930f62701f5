"""Marks in a rank's output that say whose turn it is. Ranks write them, and the keeper reads them.

Backends share a rank's standard output, which their C code and their children write to as well.
"""

import re

MARKER = re.compile(rb"\0\x1e(\w{0,16}) ([ -~]{0,200})\x1e\0")  # a point, and its backend


def marker(point: str, backend: str) -> bytes:
    """It is short, so a pipe never cuts it in two. With no point, the runner is speaking."""
    return b"\0\x1e%b %b\x1e\0" % (point.encode(), backend.encode("unicode_escape")[:200])
