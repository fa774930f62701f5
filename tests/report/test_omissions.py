"""What a row leaves out of its model reaches every reader, and layer groups are told apart."""

import json

import pytest

from sweeper.cli import main

WORDS = ["scenario=decode", "model=gpt_oss_20b", "layers=plain,all", "tp=8", "batch=1"]
WORDS += ["context=160", "backends=[sdpa]"]
SAID = "a window of 128 keys on 12 of 24 layers, and sinks: layers=all includes that"


@pytest.fixture(scope="module")
def run(module_cli):
    return module_cli.sweep(*WORDS, "inline=true")


def output(capsys, *words):
    assert main(list(map(str, words))) == 0
    return " ".join(capsys.readouterr().out.replace("\\", "").split())


def test_the_sweep_checks_each_group_and_says_what_the_plain_row_lacks(run):
    rows = run.rows
    assert list(rows.status) == ["ok"] * 3 and rows.bytes[0] < rows.bytes[1]
    assert [list(texts) for texts in rows.left_out.dropna()] == [[SAID]]
    said = f"Left out of gpt_oss_20b in 1 of its 3 rows (plain): {SAID}."
    assert said in " ".join(run.stdout.split()) and said in (run.out / "report.html").read_text()
    lines = [line.split()[:2] for line in run.stdout.splitlines()]
    assert ["12", "window"] in lines and ["12", "full"] in lines and ["plain", "-"] in lines


@pytest.mark.parametrize("form", ["table", "markdown", "html", "csv", "json", "dispatch"])
def test_every_format_says_it(run, form, capsys):
    assert SAID in output(capsys, "report", run.out, "--format", form)
    if form != "dispatch":
        assert SAID in output(capsys, "compare", run.out, run.out, "--format", form)


def test_a_group_can_be_picked_and_has_nothing_left_out(run, capsys):
    picked = ["report", run.out, "--where", "layers=window"]
    text = output(capsys, *picked)
    assert "12 window layers" in text and "Left out" not in text
    [entry] = json.loads(output(capsys, *picked, "--format", "dispatch"))
    assert (entry["layer_group"], entry["layer_count"], entry["v_head_dim"]) == ("window", 12, 64)


def test_a_dry_run_and_the_list_show_the_groups(capsys):
    text = output(capsys, *WORDS, "device=cpu", "dry_run=true")
    assert "12 window layers" in text and text.count(SAID) == 1
    assert "12 window layers: window=128, sinks=true" in output(capsys, "list", "models")
