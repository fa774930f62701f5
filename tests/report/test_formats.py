"""`sweeper report`: its formats and options."""

import csv
import io
import os
import re
import subprocess
import sys

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from tests.report.pages import images, texts

ODD = "_<i>[red]a|*b*$\\x$"


@pytest.fixture
def odd_run(make):
    rows = [
        make.row(
            backend, time, {"batch": batch}, label=f"={ODD}{batch}", warnings=["\x1b[2J @team"]
        )
        for batch in (1, 2)
        for backend, time in (("sdpa", 20), (ODD, 10))
    ]
    return make.save(
        [*rows, make.row("bad", None, status="error", reason="</pre><script>alert(1)</script>")]
    )


def test_csv_and_json_are_not_rounded(make, command):
    run = make.save([make.row("sdpa", 12.3456789012345), *make.allreduce()])
    first = command("report", run, "--format", "json").json[0]
    assert (first["median_us"], first["batch"], first["size_bytes"]) == (12.3456789012345, 1, None)
    assert len(first["samples_us"]) == 10 and first["started_at"].startswith("2026-01-01T00:00")
    first = next(csv.DictReader(io.StringIO(command("report", run, "--format", "csv").out)))
    assert (first["median_us"], first["batch"], first["size_bytes"]) == (
        "12.3456789012345",
        "1",
        "",
    )


def test_dispatch(make, command):
    entries = command("report", make.save(make.allreduce()), "--format", "dispatch").json
    best = {entry["parameters"]["size_bytes"]: entry["backend"] for entry in entries}
    assert best == {2**power: "triton" if power < 20 else "torch" for power in range(15, 27)}


def test_where_and_baseline(make, command):
    run = make.save(make.attention() + make.allreduce())
    picks = ("--where", "context=4k", "--where=backend=triton,sdpa", "--where", "dtype=BFloat16")
    rows = command("report", run, *picks, "--baseline=flashinfer", "--format=json").json
    assert len(rows) == 12 and {row["baseline"] for row in rows} == {"flashinfer"}
    assert [row["speedup"] for row in rows[:2]] == pytest.approx([1.3 / 4, 1.3 / 1.1])
    assert len(command("report", run, "--where", "size=64 MiB", "--format=json").json) == 2


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--where", "batch"], "column=value"),
        (["--where", "bach=1"], "did you mean batch"),
        (["--where", "batch=3"], "leaves no row: batch is 1, 8, 32, 64"),
        (["--baseline", "cudnn"], "There are sdpa, triton"),
        (["--output", "."], "cannot write ."),
        (["--output", "results.parquet"], "would replace results"),
    ],
)
def test_bad_options(make, command, words, said):
    done = command("report", make.save(make.attention()), *words)
    assert done.status == 2 and said in done.err and not done.out


def test_output_takes_its_format_from_the_ending(make, command, tmp_path):
    said = command(
        "report", make.save(make.attention()), "--limit=5", "--output", tmp_path / "a/b.md"
    )
    text = (tmp_path / "a/b.md").read_text()
    assert said.out == "" and "7 more lines" in text
    assert MarkdownIt().enable("table").render(text).count("<table>") == 3


@pytest.mark.parametrize(
    "kept",
    [
        ["backend", "median_us"],
        ["backend", "median_us", "kind", "model", "batch"],
        ["backend", "median_us", "kind", "shape_id", "parameters", "speedup"],
    ],
)
def test_a_file_with_few_columns(make, command, tmp_path, kept):
    rows = pd.read_parquet(make.save(make.attention()) / "results.parquet")
    rows[["schema_version", *kept]].iloc[4:].to_parquet(tmp_path / "few.parquet")
    said = command("report", tmp_path / "few.parquet")
    assert said.status == 0 and "54.7" in said.out
    assert (
        "triton is fastest on every shape" if "kind" in kept else "No winner is named"
    ) in said.prose
    assert command("report", tmp_path / "few.parquet", "--format=dispatch").status == 0


def test_text_stays_text(odd_run, command):
    table = command("report", odd_run).out
    assert f"{ODD} is fastest" in table and "\x1b" not in table

    rendered = (
        MarkdownIt().enable("table").render(command("report", odd_run, "--format=markdown").out)
    )
    assert not re.search("<(i|em|script|a)[ >]", rendered) and "<code>@team</code>" in rendered
    assert ">_&lt;i&gt;[red]a|*b*$\\x$ (us)</th>" in rendered

    page = command("report", odd_run, "--format=html").out
    assert "<i>[" not in page and "<script>alert" not in page and "&lt;script&gt;alert" in page
    assert ODD in texts(images(page)["Time by shape"])

    rows = list(csv.DictReader(io.StringIO(command("report", odd_run, "--format=csv").out)))
    assert rows[0]["label"] == f"'={ODD}1"


def test_png_files(make, command, tmp_path):
    command(
        "report", make.save([make.row("../a", 1, scenario="../b")]), "--plots", tmp_path / "plots"
    )
    [file] = (tmp_path / "plots").iterdir()
    assert file.name == "01-b-time-by-backend.png" and file.read_bytes().startswith(b"\x89PNG")


def test_tables_load_no_heavy_library(make):
    run = str(make.save(make.attention()))
    script = (
        "import sys; from sweeper.cli import main\n"
        f"assert main(['report', {run!r}]) == main(['compare', {run!r}, {run!r}]) == 0\n"
        "assert not {'torch', 'hydra', 'matplotlib', 'scipy'} & set(sys.modules)"
    )
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
