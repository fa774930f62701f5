"""The docs' examples run as they stand, and their tables and links keep up with the code."""

import re

import pytest

from sweeper.cli import main
from sweeper.config.origins import DEFAULTS
from sweeper.results.schema import COLUMNS
from tests.conftest import ROOT
from tests.planning import plan, request

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text()


def write_examples(text, cli):
    for name, body in re.findall(r"```\w+\n# ([\w/]+\.(?:py|yaml))[^\n]*\n(.*?)```", text, re.S):
        (cli.cwd / name).parent.mkdir(parents=True, exist_ok=True)
        (cli.cwd / name).write_text(body)


def test_the_examples_of_a_users_own_files_run(cli):
    write_examples(
        "".join(map(page, ("adding-a-backend.md", "adding-a-scenario.md", "own-configs.md"))), cli
    )
    mine = ["scenario=decode", "backends=[./mine.py:prepare,mine_fp32]"]
    assert cli.sweep(*mine, "preset=small", "inline=true").statuses == {
        "mine:prepare": {"ok"},
        "mine_fp32": {"ok"},
    }
    rows = cli.sweep("scenario=softmax,nightly", "rows=8", "inline=true").rows
    assert set(rows.scenario[rows.status == "ok"]) == {"softmax", "nightly"}


def test_the_example_from_python_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = re.search(r"```python\n(.*?)```", page("python.md"), re.S)[1]
    quick = "device='cpu', timing={'samples': 3}, "
    exec(example.replace("sweeper.run(", f"sweeper.run({quick}"), names := {})
    assert (
        sorted(names["rows"].backend[names["rows"].status == "ok"]) == ["mine"] * 2 + ["sdpa"] * 2
    )


def test_the_readme_lists_every_page():
    assert [
        path.name for path in PAGES[1:] if f"(docs/{path.name})" not in PAGES[0].read_text()
    ] == []


def test_the_example_of_a_dispatch_runs(cli):
    write_examples(page("moe.md"), cli)
    words = ["scenario=moe_all_to_all", "tokens=5", "model.hidden=64", "model.experts=9"]
    assert list(cli.sweep(*words, "backends=[./gathers.py:prepare]").rows.status) == ["ok"]


@pytest.mark.gpu
def test_the_examples_of_the_kernels_run():
    engine, mla, _, fixed = re.findall(r"```python\n(.*?)```", page("kernels.md"), re.S)
    for example, tokens in (engine, 305), (engine + mla, 6), (fixed, None):  # the rest is padding
        exec(example, names := {})
        assert names["out"].flatten(0, -3)[:tokens].isfinite().all()


def test_the_examples_of_experiments_plan(cli, monkeypatch):
    write_examples(page("own-configs.md") + page("architecture.md"), cli)
    monkeypatch.chdir(cli.cwd)
    assert {case.params["context"] for case in plan("+experiment=long").cases} == {8192, 16384}
    nightly = request("+experiment=nightly")
    assert len(nightly.plan.jobs) == 4 and nightly.out.parent.name == "nightly"


def test_the_example_of_a_model_plans(cli, monkeypatch):
    write_examples(page("models.md"), cli)
    monkeypatch.chdir(cli.cwd)
    cases = plan("scenario=decode model=hybrid batch=1 context=8").cases
    assert [(case.layer_group, case.layer_count) for case in cases] == [("window", 20), ("full", 4)]


FIVE = "backend=sdpa,triton,flash3,xqa,cudnn_paged_preappended"


@pytest.mark.parametrize(
    ("start", "run", "where"),
    [
        ("tp  step", "h100-step", []),
        (" +cudnn_", "h100", ["scenario=paged_decode", "model=llama3_70b", FIVE]),
    ],
)
def test_the_readme_shows_the_published_runs(start, run, where, capsys):
    shown = re.search(rf"```\n({start}.*?)```", PAGES[0].read_text(), re.S)[1]
    words = [f"--where={condition}" for condition in where]
    assert main(["report", str(ROOT / "outputs/reference" / run), *words]) == 0
    assert shown in re.sub(r" +\n", "\n", capsys.readouterr().out)


def test_the_architecture_names_files_that_exist():
    named = re.findall(r"`([\w/]+(?:\.py|/))`", page("architecture.md"))
    folders = (ROOT, ROOT / "sweeper", ROOT / "sweeper/reporting")
    assert named and [n for n in named if not any((f / n).exists() for f in folders)] == []


def test_every_column_and_key_is_described():
    assert [name for name in COLUMNS if f"`{name}`" not in page("columns.md")] == []
    keys = set(DEFAULTS) - {"defaults", "hydra", "models"}
    assert [
        key for key in keys if f"`{key}" not in page("configs.md") + page("own-configs.md")
    ] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", path.read_text()):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
