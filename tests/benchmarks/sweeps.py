"""Runs sweeper as a user does, and takes the wall time."""

import os
import subprocess
import sys
import time

MODELS = "model=llama3_8b,llama3_70b,qwen2_7b"


def seconds(*words, status=0):
    start = time.perf_counter()
    command = [sys.executable, "-m", "sweeper", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != status:
        print(f"Exit status {done.returncode} of {' '.join(command)}\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start


def cost(*words):
    """The seconds, and the most bytes in memory."""
    start, command = time.perf_counter(), [sys.executable, "-m", "sweeper", *map(str, words)]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        print(f"Exit status {os.waitstatus_to_exitcode(status)} of {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024
