"""Backends for the scenario `double` that try the runner, and not the check."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import sweeper


def good(problem):
    return lambda: problem.x * 2


def waits(problem, until):
    """Says that it has come, and waits for the file `until`."""
    Path(f"before_{until}").touch()
    while not Path(until).exists():
        time.sleep(0.02)
    return good(problem)


def stops(problem, rank):
    if problem.rank == rank:
        os.kill(os.getpid(), signal.SIGSTOP)
    return good(problem)


def _crash():
    ctypes.string_at(0)


def deserts(problem, then):
    """Leaves a child in a session of its own, and a daemon whose parent is gone."""
    subprocess.Popen(["sleep", "600"], start_new_session=True, env={})
    subprocess.run(["sh", "-c", "trap '' TERM HUP; sleep 600 &"], start_new_session=True)
    if then == "crash":
        _crash()
    if then == "kill_torchrun":
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(600)
    return waits(problem, "go") if then == "wait" else good(problem)


def floods(problem, last_words, megabytes=None):
    """Prints until it is ended, or so much and then crashes."""
    print(f"{last_words} begins")
    lines = (b"x" * 1023 + b"\n") * 1024
    for _ in range(megabytes or 10**12):
        sys.stdout.buffer.write(lines)
    os.write(2, last_words.encode())
    _crash()


def chatters(problem):
    print("x" * 2**23)
    return good(problem)


def fills_the_disk(problem):
    try:
        Path("disk/ballast").write_bytes(bytes(2**24))
    finally:
        Path("filled").touch()


def tells(problem, names):
    """Lets out each variable in every way that it can."""
    values = [os.environ[name] for name in names]
    Path("received").write_text("\n".join(values))
    for name, value in zip(names, values, strict=True):
        print("python:", value)
        ctypes.CDLL(None).printf(b"c: %s\n", value.encode())
        subprocess.run(["sh", "-c", f'echo child: "${name}" >&2'])
    os.write(1, b"split: " + values[0][:5].encode())
    time.sleep(0.3)
    os.write(1, values[0][5:].encode() + b"\n")
    return sweeper.Run(good(problem), detail=" ".join(values))


def raises(problem, names):
    raise ValueError(" ".join(os.environ[name] for name in names))


def declines(problem, names):
    raise sweeper.Unavailable(" ".join(os.environ[name] for name in names))
