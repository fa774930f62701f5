"""The package, installed as users install it, runs the main jobs outside the checkout."""

import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from tests.conftest import ROOT
from tests.entries import QUICK
from tests.repositories import commit_all

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
ALONE = ["--no-deps", "--no-build-isolation", "--no-index"]
JOBS = [
    "+scenario=paged_decode model=llama3_70b -m",
    "+scenario=allreduce nproc=2 size=32KiB -m",
    "step model=llama3_70b tp=1 batch=2 context=64",
]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def source(tmp_path):
    """A repository of the working tree, so that what is tested need not be committed."""
    folder = tmp_path / "source"
    for name in ("sweeper", "scenarios", "conf", "hydra_plugins", "tests"):
        skip = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=skip)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    commit_all(folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_package_runs_the_main_jobs(source, tmp_path, way):
    site, work = tmp_path / "site-packages", tmp_path / "work"
    requirement = f"git+file://{source}"
    if way == "wheel":
        run(*PIP, "wheel", *ALONE, "--wheel-dir", tmp_path, source)
        (requirement,) = tmp_path.glob("*.whl")
    run(*PIP, "install", *ALONE, "--target", site, requirement)
    shutil.rmtree(source)
    installed = {path.name for path in site.iterdir() if path.suffix != ".dist-info"}
    assert installed == {"sweeper", "hydra_plugins", "bin"}

    work.mkdir()
    program = [sys.executable, *(["-m", "sweeper"] if way == "wheel" else [site / "bin/sweeper"])]
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    for number, job in enumerate(JOBS):
        words = [*job.split(), *QUICK, "device=cpu", f"out=run{number}"]
        run(*program, *words, cwd=work, env=os.environ | {"PYTHONPATH": path})
        rows = pd.read_parquet(work / f"run{number}/results.parquet")
        assert set(rows.status[rows.backend.isin(["sdpa", "torch"])]) == {"ok"}
        assert "<script>" in (work / f"run{number}/report.html").read_text()
