"""The commands that start no worker, and sweeper as a library."""

import json
import os
import subprocess
import sys

import pytest

import sweeper
from sweeper.cli import main
from tests.conftest import ROOT
from tests.entries import QUICK


def test_help_fits_on_a_screen(capsys):
    assert main(["scenario=decode", "--help"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 100


def test_list_shows_the_users_own_too_and_why_a_backend_cannot_run(project):
    (project.cwd / "conf/scenario/broken.yaml").write_text("module: ./nothing.py:SCENARIO")
    listed = project("list", env={"CUDA_VISIBLE_DEVICES": ""})
    assert listed.returncode == 0
    lines = {line.split()[0]: line for line in listed.stdout.splitlines() if line.strip()}
    assert "Twice a matrix" in lines["double"]
    assert "cannot be used" in lines["broken"]
    assert "default 1" in lines["page_size"]
    assert "64 / 8 / 128 / 8192" in lines["llama3_70b"]
    assert "unavailable: needs a GPU" in lines["triton"]


def test_a_dry_run_shows_points_and_memory_and_leaves_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["scenario=decode", "model=llama3_70b", "preset=full", "dry_run=true"]) == 0
    shown = capsys.readouterr().out
    assert "258.0 MiB" in next(line for line in shown.splitlines() if "batch=64" in line)
    assert list(tmp_path.iterdir()) == []


def test_run_returns_what_load_returns(project):
    program = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); import sweeper\n"
        f"rows = sweeper.run(['scenario=double', 'device=cpu', 'out=run', *{QUICK}])\n"
        "assert rows.equals(sweeper.load('run'))\n"
        "print(rows.status.to_json())"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=project.cwd, capture_output=True)
    assert json.loads(done.stdout.splitlines()[-1]) == {"0": "ok"}, done.stderr


@pytest.mark.slow
def test_a_reader_that_leaves_costs_neither_the_report_nor_the_exit_status(project):
    with project.start("scenario=double", "device=cpu", "inline=true", "out=run", *QUICK) as sweep:
        sweep.stdout.close()
        complaints = sweep.stderr.read()
    assert sweep.returncode == 0, complaints
    assert (project.cwd / "run/report.html").exists()


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["sweep-allreduce", "NPROC=2,4", "MODEL=glob(q*)"], ["nproc=2,4", "model=glob(q*)"]),
        (["sweep-attention", "ARGS=hf_config=mine"], ["hf_config=mine"]),
    ],
)
def test_make_hands_its_variables_on(words, expected):
    command = ["make", "-s", f"PYTHON={sys.executable}", "SWEEP=echo", *words]
    env = {"PATH": os.environ["PATH"]}  # without the variables of a `make test` around this one
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=True)
    assert done.stdout.split()[1:] == expected


def test_run_raises_on_a_bad_config():
    with pytest.raises(sweeper.ConfigError, match="batch must be at least 1"):
        sweeper.run("scenario=decode batch=0")


@pytest.mark.slow
def test_nothing_measured_is_a_failure_and_a_terminal_gets_a_bar(project):
    words = ["scenario=double", "backends=[./backends.py:needs_a_library]"]
    finished = project.sweep(
        *words, env={"TTY_COMPATIBLE": "1", "FORCE_COLOR": "1", "TERM": "xterm"}
    )
    assert finished.returncode == 1
    assert "Nothing was measured" in finished.stdout
    assert "left" in finished.stdout
