"""Runs sweeper as a user does, and takes the wall time."""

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
