"""Cells in a real Jupyter kernel: functions as backends, and reports that show."""

import json
import os
import shlex
import sys

import pytest
from jupyter_client.manager import start_new_kernel

import sweeper
from tests.conftest import ROOT, Sweeper

KERNELS = """
import torch, triton, triton.language as tl

FACTOR = tl.constexpr(2.0)

@triton.jit
def scaled(x, BY: tl.constexpr = FACTOR):
    return x * BY

@triton.heuristics({"WIDTH": lambda arguments: arguments["x"].shape[1]})
@triton.jit(do_not_specialize=["rows"])
def kernel(x, out, rows, BLOCK: tl.constexpr, WIDTH: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, scaled(tl.load(x + at, at < rows * WIDTH)), at < rows * WIDTH)
"""
BACKENDS = """
import sys
sys.path.append("library")
from factors import TWO

def mine(problem, block=16):
    x, out = problem.x, torch.empty_like(problem.x)
    def run():
        kernel[(triton.cdiv(x.numel(), block),)](x, out, len(x), block)
        return out
    return run

def plain(problem):
    return lambda: problem.x * TWO()

def crashes(problem):
    import ctypes
    print("about to crash")
    ctypes.string_at(0)

mine(type("Problem", (), {"x": torch.ones(4, 16, device=DEVICE)}))()  # it has run here too
"""
SWEEP = """
import sweeper
quick = {"warmup": 1, "iterations": 1, "samples": 5}
keys = dict(scenario="double", rows=[4, 8], device=DEVICE, timing=quick, baseline=plain)
first = sweeper.run(backends=[plain, mine, crashes], options={"block": [16, 64]}, **keys)
"""


class Notebook:
    def __init__(self, client):
        self._client = client

    def __call__(self, cell):
        """What the cell shows, by its MIME type."""
        outputs = []
        reply = self._client.execute_interactive(cell, timeout=600, output_hook=outputs.append)
        assert reply["content"]["status"] == "ok", "\n".join(reply["content"]["traceback"])
        results = (one["content"]["data"] for one in outputs if one["msg_type"] == "execute_result")
        return next(results, {})

    def value(self, expression):
        return json.loads(eval(self(f"__import__('json').dumps({expression})")["text/plain"]))


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def notebook(request, tmp_path_factory):
    project = Sweeper(tmp_path_factory.mktemp("notebook")).with_project()
    (project.cwd / "library").mkdir()
    (project.cwd / "library/factors.py").write_text("def TWO():\n    return 2\n")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, sys.path)])}
    env |= {"TRITON_INTERPRET": str(int(request.param == "cpu"))}
    env |= {"IPYTHONDIR": str(tmp_path_factory.mktemp("ipython"))}
    manager, client = start_new_kernel(startup_timeout=300, cwd=project.cwd, env=env)
    try:
        cells = Notebook(client)
        cells.project, cells.env = project, env
        for cell in (f"DEVICE = {request.param!r}", KERNELS, BACKENDS, SWEEP):
            cells(cell)
        yield cells
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_functions_and_a_triton_kernel_run_in_guarded_workers(notebook):
    assert notebook.value("first.groupby('backend').status.agg(' '.join).to_dict()") == {
        "plain": "ok ok",
        "mine[block=16]": "ok ok",
        "mine[block=64]": "ok ok",
        "crashes": "crashed crashed",
    }
    assert notebook.value("list(first.log_tail.dropna().iloc[0])") == ["about to crash"]
    assert notebook.value("int(first.speedup.notna().sum())") == 6


def test_a_report_shows_as_a_page_and_as_text(notebook):
    shown = notebook("sweeper.report(first)")
    assert "printed: about to crash" in shown["text/plain"]
    assert shown["text/html"].startswith("<iframe") and "&lt;table&gt;" in shown["text/html"]


def test_an_edited_cell_is_what_runs_next_and_the_comparison_fails(notebook):
    notebook(KERNELS.replace("x * BY", "x * BY + 1"))
    notebook("second = sweeper.run(backends=[plain, mine], **keys)")
    assert notebook.value("second.sort_values('backend').status.tolist()") == [
        *("wrong", "wrong", "ok", "ok")
    ]
    cell = "sweeper.compare(first, second, ignore_options=True)"
    assert "2 no longer ok" in notebook(cell)["text/html"]
    assert notebook.value(f"{cell}.passed") is False


def test_a_row_of_a_function_runs_again_without_the_notebook(notebook):
    words = shlex.split(notebook.value("first.rerun[first.backend == 'mine[block=64]'].iloc[0]"))
    again = notebook.project(*words[3:], "inline=true", "out=again", env=notebook.env)
    assert again.returncode == 0, again.text
    assert sweeper.load(notebook.project.cwd / "again").backend.item() == "mine[block=64]"
