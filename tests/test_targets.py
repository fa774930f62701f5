"""A user's own files: their packages, their edits, and the errors in them."""

import pytest

import sweeper
from tests.entries import backends
from tests.planning import plan, write

BACKEND = (
    "from ..factors import FACTOR\n\ndef go(problem):\n    return lambda: problem.x * FACTOR\n"
)
SCENARIO = """\
import sweeper
{first}
def work(shape):
    return sweeper.Work(bytes={size})

SCENARIO = sweeper.Scenario(
    interface="own", params={{}}, geometry={geometry}, work=work, allocate=lambda site: 1 / 0,
    fill=print, reference=print,
)
"""


@pytest.fixture
def scenario(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = "module: ./pkg/own.py:SCENARIO\nbackends: ['./pkg/own.py:work']\nshapes: [{}]"
    write("conf/scenario/own.yaml", config, tmp_path)

    def scenario(first="", size="1", geometry=()):
        write("pkg/own.py", SCENARIO.format(first=first, size=size, geometry=geometry), tmp_path)

    return scenario


def test_relative_imports_reach_each_files_own_package(project):
    files = {
        "v1/pkg/__init__.py": "",
        "v1/pkg/factors.py": "FACTOR = 2",
        "v1/pkg/ops/__init__.py": "from .go import go",
        "v2/pkg/factors.py": "FACTOR = 3",  # with no __init__.py
        "v3/torch/__init__.py": "",
        "v3/torch/factors.py": "import torch\nFACTOR = torch.tensor(2)",
        "v4/pkg/factors.py": "import pkg.other\nFACTOR = pkg.other.TWO",
        "v4/pkg/other.py": "TWO = 2",
    }
    folders = {"v1": "v1/pkg", "v2": "v2/pkg", "v3": "v3/torch", "v4": "v4/pkg"}
    for path, text in (files | {f"{one}/ops/go.py": BACKEND for one in folders.values()}).items():
        write(path, text, project.cwd)
    entries = ({"name": name, "prepare": f"./{one}/ops/go.py:go"} for name, one in folders.items())
    finished = project.sweep("scenario=double", backends(*entries), "rows=[1,2]")
    assert finished.statuses == {"v1": {"ok"}, "v2": {"wrong"}, "v3": {"ok"}, "v4": {"ok"}}
    assert finished.rows.backend_version.nunique() == 4  # it covers what each imports


def test_a_scenario_may_be_in_a_package(scenario, tmp_path):
    write("pkg/sizes.py", "SIZE = 12", tmp_path)
    scenario(first="from .sizes import SIZE", size="SIZE")
    assert plan("scenario=own").cases[0].work.bytes == 12


def test_a_shape_is_read_by_name(scenario):
    scenario(
        size="shape['hidden'] * shape['world_size'] + len(shape['dtype'])", geometry=["hidden"]
    )
    assert plan("scenario=own nproc=2").cases[0].work.bytes == 2 * 4096 + len("bf16")


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ({"first": "import json; json.loads('')"}, "JSONDecodeError: .*, at pkg/own.py, line 2"),
        ({"first": "def ("}, "own.py, line 2"),
        (
            {"size": "shape['hidden']"},
            "hidden is in neither .* `geometry`.*, at pkg/own.py, line 4",
        ),
    ],
)
def test_an_error_in_planning_names_its_file_and_line(scenario, parts, said):
    scenario(**parts)
    with pytest.raises(sweeper.ConfigError, match=said):
        plan("scenario=own")


def test_an_error_in_a_worker_names_its_file_and_line(scenario, cli):
    scenario()
    said = " ".join(cli.sweep("scenario=own", "inline=true").stdout.split())
    assert "division by zero (while running its allocate), at pkg/own.py, line 7" in said


def test_a_program_plans_with_a_scenario_as_it_is_now(scenario, capsys):
    for size in ("1024", "2048"):
        scenario(size=size)
        sweeper.run(scenario="own", device="cpu", dry_run=True)
        assert f"{size[0]}.0 KiB" in capsys.readouterr().out
