"""Fixtures that run sweeper as a user does: a real process, in a folder of its own."""

import gc
import logging
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from tests import forking
from tests.entries import QUICK

ROOT = Path(__file__).resolve().parents[1]

# The tests' tensors are small, and the other cores are busy with other tests.
os.environ.setdefault("OMP_NUM_THREADS", "1")
gc.set_threshold(100_000)  # as in sweeper's own program


def pytest_collection_modifyitems(items):
    marked = [item for item in items if item.get_closest_marker("gpu")]
    if marked:
        import torch

        if not torch.cuda.device_count():
            for item in marked:
                item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@dataclass
class Finished:
    returncode: int
    stdout: str
    stderr: str
    out: Path | None = None

    @property
    def text(self):
        return self.stdout + self.stderr

    @property
    def rows(self):
        import pandas

        assert (self.out / "results.parquet").exists(), self.text
        return pandas.read_parquet(self.out / "results.parquet")

    @property
    def statuses(self):
        """The set of statuses of each backend."""
        return {name: set(rows.status) for name, rows in self.rows.groupby("backend")}


def environment(more=None):
    env = {**os.environ, **(more or {})}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), env.get("PYTHONPATH")]))
    return env


class Sweeper:
    """`python -m sweeper`, in the folder `cwd`."""

    def __init__(self, cwd):
        self.cwd = cwd
        self.sweeps = 0

    def with_project(self):
        """Put a user's own scenario, `double`, and backends for it into the folder."""
        shutil.copytree(ROOT / "tests/project", self.cwd, dirs_exist_ok=True)
        return self

    def wait_for(self, name, process):
        """Wait until a running sweep has made the file `name`."""
        while not (self.cwd / name).exists():
            assert process.poll() is None, process.communicate()
            time.sleep(0.02)

    def processes(self):
        """Those that still work in this folder."""
        found = psutil.process_iter(["cwd", "status"])
        return [one for one in found if one.info["cwd"] == str(self.cwd) and one.pid != os.getpid()]

    def start(self, *words, env=None, prefix=(), **options):
        return subprocess.Popen(
            [*prefix, sys.executable, "-m", "sweeper", *map(str, words)],
            cwd=self.cwd,
            env=environment(env),
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            **options,
        )

    def __call__(self, *words, **options):
        if not options:  # which may bear on how Python starts
            return Finished(*forking.run([*map(str, words)], self.cwd, environment(), 600))
        with self.start(*words, **options) as process:
            try:
                stdout, stderr = process.communicate(timeout=600)
            finally:
                process.kill()
        return Finished(process.returncode, stdout, stderr)

    def sweep(self, *words, timing=QUICK, device="cpu", **options):
        """Run a sweep into a new folder, with few samples unless `timing` says otherwise."""
        self.sweeps += 1
        out = self.cwd / f"run{self.sweeps}"
        finished = self(*words, *timing, f"device={device}", f"out={out.name}", **options)
        finished.out = out
        return finished


@pytest.fixture(autouse=True)
def root_logger():
    """Hydra's --info sends all logging to the standard output of the test that ran it."""
    root = logging.getLogger()
    level, handlers = root.level, root.handlers[:]
    yield
    root.setLevel(level)
    root.handlers[:] = handlers


@pytest.fixture
def cli(tmp_path):
    return Sweeper(tmp_path)


@pytest.fixture
def project(cli):
    return cli.with_project()


@pytest.fixture(scope="module")
def module_cli(tmp_path_factory):
    """For a sweep that several tests of one file look at."""
    return Sweeper(tmp_path_factory.mktemp("sweep"))
