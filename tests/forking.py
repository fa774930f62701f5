"""Runs sweeper's command line in a real process that need not import anything.

Importing torch, pandas and Hydra is most of what a small sweep costs. So a server imports them
once, and forks for each command. The workers start as they always do.
"""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(["tests.preloaded"])


def run(words, cwd, env, timeout):
    """Returns the exit status, the standard output and the standard error."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("stdout", "stderr")]
        process = _SERVER.Process(target=_as_a_command, args=(words, cwd, env, files))
        process.start()
        process.join(timeout)
        status = process.exitcode
        process.kill()
        assert status is not None, f"no end within {timeout} s"
        return status, *(file.read_text() for file in files)


def _as_a_command(words, cwd, env, files):
    from sweeper.cli import program

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, file in enumerate(files, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.path.insert(0, str(cwd))
    sys.argv = ["sweeper", *words]
    sys.exit(program())
