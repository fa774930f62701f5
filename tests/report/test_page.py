"""The HTML report: its summary, its plots, and what a reader can do in a browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

import sweeper
from sweeper.reporting.render import gallery
from sweeper.reporting.render.styles import palette
from tests.planning import plan
from tests.report.pages import images, texts

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), 0
)


def test_a_report_of_several_scenarios_opens_with_one_summary(make, command):
    failed = make.row("mine", None, status="wrong", scenario="own")
    said = command("report", make.save([*make.attention(), *make.allreduce(), failed]))
    assert said.out.split("\n\n")[1] == "Summary"
    assert said.line("paged_decode") == ["12", "triton", "12", "0", "1.18x", "0"]
    assert said.line("allreduce")[:4] == ["12", "torch", "7", "0"]
    assert said.line("own") == ["1", "checked, not timed", "-", "-", "-", "1"]


def test_plots_follow_from_the_columns(make):
    own = [make.row("mine", 5 + n, {"skew": n / 4}, scenario="own") for n in range(4)]
    run = make.save(make.attention() + make.allreduce() + make.ulysses() + own)
    plots = images(page := sweeper.report(run).html())
    assert "Could not be drawn" not in page and not re.search(r'(src|href)="(?!data:|#)', page)
    assert {"Speedup over sdpa", "busbw by size", "Stages", "Time by skew"} <= plots.keys()
    assert {"32 KiB", "torch", "triton"} <= texts(plots["busbw by size"])
    by_shape = images(sweeper.report(run, where="scenario=paged_decode").html())["Time by shape"]
    assert "llama3_8b, 1 x 4096" in texts(by_shape)
    [colour] = set(re.findall(r'background:(#\w+)"></i>triton', page))
    assert colour in by_shape and colour in plots["Speedup over torch by size"]
    assert not {"Roofline", "Time by rank: 8 ranks"} & plots.keys()  # three clumps; equal ranks


def test_a_roofline_and_the_ranks_are_drawn_where_they_say_something(make):
    figures = {"bytes": 100, "tflops": 1.0, "ceiling_gb_s": 3e3, "ceiling_tflops": 700.0}
    figures["median_us_by_rank"] = [9.0, 10.0]
    rows = [make.row("mine", 10, {"n": n}, flops=100 * 2**n, **figures) for n in range(8)]
    plots = images(sweeper.report(make.save(rows)).html())
    assert {"Roofline", "Time by rank: 2 ranks"} <= plots.keys()


def test_the_scaling_experiment_gets_a_curve_over_each_axis(make):
    shapes = [case.given for case in plan("+experiment=scaling preset=full").cases]
    rows = [make.row("mine", one["batch"] * one["context"], one) for one in shapes]
    plots = images(sweeper.report(make.save(rows)).html())
    assert list(plots) == ["Time by context: batch=8", "Time by batch: context=4096"]


def test_a_backends_colour_does_not_depend_on_the_others():
    names = ["mine", "triton", "mine[block_n=16]", "xqa", "xqa_preappended"]
    kinds = dict.fromkeys(names, "exact") | {"xqa_preappended": "bound"}
    together = {name: style.colour for name, style in palette(kinds).items()}
    assert together == {name: palette({name: kinds[name]})[name].colour for name in names}
    assert len({*together.values()}) == 4 and together["xqa"] == together["xqa_preappended"]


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


def test_a_long_title_may_fold_on_the_page_and_is_still_text(make, command):
    page = command("report", make.save([make.row("<b>_x", 10)]), "--format=html").out
    assert "&lt;b&gt;_<wbr>x" in page


PROBE = """<script>addEventListener("load", () => {
  document.body.style.width = "360px";
  const [overall, times] = document.querySelectorAll("table"), seen = {};
  const shown = list => [...list].filter(one => one.checkVisibility());
  const read = line => shown(line.cells).map(cell => cell.textContent);
  const state = () => ({
    overall: [...overall.tBodies[0].rows].map(read),
    first: read(times.tBodies[0].rows[0]),
    speedups: shown(document.images).map(image => image.alt).filter(alt => /Speedup/.test(alt)),
  });
  const change = (input, value, event) => {
    input.value = value;
    input.dispatchEvent(new Event(event));
  };
  seen.before = state();
  change(document.querySelector("select"), "triton", "change");
  seen.after = state();
  seen.sorted = [1, 2, 3].map(() => {
    times.querySelectorAll("th button")[1].click();
    return [0, 1, 35].map(line => read(times.tBodies[0].rows[line]).slice(0, 2).join(" "));
  });
  change(document.querySelector("input"), "8 mib", "input");
  seen.filtered = shown(times.tBodies[0].rows).length;
  seen.broken = [...document.images].filter(image => !image.naturalWidth).length;
  seen.width = document.body.scrollWidth;
  document.title = JSON.stringify(seen);
})</script>"""


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_page_in_a_browser(make, command, tmp_path):
    run = make.save([row for ranks in (2, 4, 8) for row in make.allreduce(ranks)])
    page = command("report", run, "--format=html").out
    (tmp_path / "page.html").write_text(page.replace("</body>", f"{PROBE}</body>"))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--dump-dom"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    words = [CHROMIUM, *flags, (tmp_path / "page.html").as_uri()]
    done = subprocess.run(words, capture_output=True, text=True, timeout=300)
    seen = json.loads(html.unescape(re.search("<title>(.*)</title>", done.stdout)[1]))

    assert (seen["broken"], seen["width"], seen["filtered"]) == (0, 360, 9)
    assert seen["sorted"] == [
        ["2 32 KiB", "4 32 KiB", "8 64 MiB"],
        ["2 64 MiB", "4 64 MiB", "8 32 KiB"],
        ["2 32 KiB", "2 64 KiB", "8 64 MiB"],
    ]
    for when, baseline in (("before", "torch"), ("after", "triton")):
        said, state = command("report", run, f"--baseline={baseline}"), seen[when]
        assert [line[2:] for line in state["overall"]] == [
            said.line(name, "36") for name in ("torch", "triton")
        ]
        assert state["first"][4] == said.line("2", "32 KiB")[2]
        assert [title.split()[2] for title in state["speedups"]] == [baseline] * 3
