"""What this machine has to give, within the limits of its container."""

import os
import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_MEMORY_FILES = (  # limit, usage, and the part of it that is only cached files: v2, then v1
    ("memory.max", "memory.current", "file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache"),
)


def cores() -> int:
    count = min(len(os.sched_getaffinity(0)), psutil.cpu_count(logical=False) or 2**16)
    for group in _own_cgroups():
        with suppress(OSError, ValueError):
            quota, period = map(int, (group / "cpu.max").read_text().split())
            count = min(count, max(quota // period, 1))
    return count


def free_memory() -> int:
    free = int(psutil.virtual_memory().available)
    for group in _own_cgroups():
        for limit, usage, cached in _MEMORY_FILES:
            with suppress(OSError, ValueError, KeyError):
                room = int((group / limit).read_text()) - int((group / usage).read_text())
                stat = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                free = min(free, room + int(stat[cached]))
    return free


@cache
def cache_size() -> int:
    """Bytes in the CPU's last level of cache."""
    files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    sizes = [int(file.read_text().strip().removesuffix("K")) * 1024 for file in files]
    return max(sizes, default=32 * 2**20)


def cpu_name() -> str:
    match = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return match[1] if match else platform.machine()


@cache
def _own_cgroups() -> list[Path]:
    """This process's groups and all above them, as far as they are visible."""
    groups = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers in ("", "memory"):
                relative = Path(path.lstrip("/"))
                groups += [_CGROUPS / controllers / part for part in (relative, *relative.parents)]
    return [group for group in groups if group.is_dir()]
