"""`sweeper report`: its formats and options."""

import base64
import csv
import io
import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from sweeper.reporting.render import gallery
from sweeper.reporting.render.html import write_report
from sweeper.reporting.rows import complete, records
from sweeper.results.load import load

CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
ODD = "_<i>[red]a|*b*$\\x$"


def images(page):
    """The texts of each plot, by its title."""
    found = re.findall(r'<img alt="([^"]*)" src="data:image/svg\+xml;base64,([^"]*)"', page)
    return {title: base64.b64decode(content).decode() for title, content in found}


def texts(svg):
    return {text.strip() for text in ElementTree.fromstring(svg).itertext()}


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


def test_plots_follow_from_the_columns(make, tmp_path):
    own = [make.row("mine", 5 + n, {"skew": n / 4}, scenario="own") for n in range(4)]
    run = make.save(make.attention() + make.allreduce() + make.ulysses() + own)
    write_report(complete(records(load(run))), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    plots = images(page)
    assert "Could not be drawn" not in page and not re.search(r'(src|href)="(?!data:|#)', page)
    expected = {"Speedup over sdpa", "Roofline", "busbw by size", "Time by rank: 8 ranks", "Stages"}
    assert expected | {"Time by skew"} <= plots.keys()
    assert {"32 KiB", "torch", "triton"} <= texts(plots["busbw by size"])
    [colour] = set(re.findall(r'background:(#\w+)"></i>triton', page))
    assert colour in plots["Roofline"] and colour in plots["Speedup by size"]


def test_many_shapes_get_few_plots(make, command):
    rows = [
        make.row(backend, time * size, {"size": size}, model=f"m{model}", samples=3)
        for model in range(20)
        for size in (1, 2, 4)
        for backend, time in (("sdpa", 20), ("mine", 10))
    ]
    page = command("report", make.save(rows), "--format=html").out
    assert len(images(page)) == 12 and "9 more plots left out" in page


def test_a_plot_that_fails_costs_only_itself(make, command, monkeypatch):
    monkeypatch.setattr(gallery, "render", lambda *_: 1 / 0)
    said = command("report", make.save(make.attention()), "--format=html")
    assert said.status == 0 and "Could not be drawn" in said.out and "triton is fastest" in said.out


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


PROBE = """<script>addEventListener("load", () => {
  document.body.style.width = "360px";
  const box = document.querySelector("input"), lines = box.parentNode.querySelector("tbody").rows;
  box.value = "8 mib";
  box.dispatchEvent(new Event("input"));
  document.title = [
    [...document.images].filter(image => image.naturalWidth).length,
    document.body.scrollWidth,
    [...lines].filter(line => !line.hidden).length,
  ].join(" ");
})</script>"""


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_page_in_a_browser(make, command, tmp_path):
    run = make.save([row for ranks in (2, 4, 8) for row in make.allreduce(ranks)])
    page = command("report", run, "--format=html").out
    (tmp_path / "page.html").write_text(page.replace("</body>", f"{PROBE}</body>"))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--dump-dom"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    done = subprocess.run(
        [CHROMIUM, *flags, (tmp_path / "page.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    )
    # Every plot shows; nothing sticks out of a phone's width; the filter keeps 8 ranks or 8 MiB.
    assert re.search("<title>(.*)</title>", done.stdout)[1] == "12 360 9", done.stderr


def test_a_long_title_may_fold_on_the_page_and_is_still_text(make, command):
    page = command("report", make.save([make.row("<b>_x", 10)]), "--format=html").out
    assert "&lt;b&gt;_<wbr>x" in page
