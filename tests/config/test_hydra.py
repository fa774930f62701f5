"""What a Hydra user types, and expects."""

import os
import re
import subprocess
import sys

import pytest
import yaml

import sweeper
from sweeper import ConfigError
from sweeper.cli import main
from sweeper.config.folders import BUILT_IN
from tests.conftest import ROOT
from tests.planning import plan, plan_of_rerun, request, write

NIGHTLY = """\
# @package _global_
defaults:
  - override /scenario: decode
  - override /model: qwen2_7b
backends: [sdpa]
batch: 3
context: 32
seed: 7
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("conf/experiment/nightly.yaml", NIGHTLY, tmp_path)
    return lambda path, text: write(path, text, tmp_path)


def shapes(line):
    made = plan(line)
    jobs = [made.jobs[case.job] for case in made.cases]
    return [
        (j.scenario, j.model, c.params.get("batch")) for j, c in zip(jobs, made.cases, strict=True)
    ]


@pytest.fixture
def shown(capsys):
    def shown(line):
        assert main(line.split()) == 0
        return capsys.readouterr().out

    return shown


@pytest.mark.parametrize("spelling", ["+experiment=nightly", "experiment=nightly -m"])
def test_an_experiment_plans_what_its_words_would(spelling):
    typed = plan("scenario=decode model=qwen2_7b backends=[sdpa] batch=3 context=32 seed=7")
    assert list(plan(spelling).points) == list(typed.points)
    assert plan(spelling).jobs[0].seed == 7


def test_the_command_line_overrides_an_experiment():
    line = "+experiment=nightly scenario=paged_decode model=llama3_70b batch=1,2"
    assert shapes(line) == [("paged_decode", "llama3_70b", 1), ("paged_decode", "llama3_70b", 2)]


def test_experiments_build_on_each_other_and_sweep(files):
    files("conf/experiment/wide.yaml", "defaults: [nightly, _self_]\nbatch: 64\n")
    assert [batch for *_, batch in shapes("+experiment=nightly,wide")] == [3, 64]


def test_a_row_of_an_experiment_runs_again_without_its_file(cli):
    [row] = cli.sweep("+experiment=nightly").rows.to_dict("records")
    (cli.cwd / "conf/experiment/nightly.yaml").unlink()
    again = plan_of_rerun(row)
    assert list(again.points) == [row["point_id"]] and again.jobs[0].seed == 7


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.stem for path in BUILT_IN.glob("experiment/*.yaml")))
def test_every_built_in_experiment_plans(name, files):
    files("lengths.csv", "input_length\n" + "100\n" * 64)
    assert plan(f"+experiment={name}" + " trace=lengths.csv" * ("trace" in name)).point_count


def test_the_attention_experiment_is_the_released_make_target():
    scenarios = "scenario=decode,prefill,paged_decode,paged_prefill"
    typed = plan(f"{scenarios} model=llama3_8b,llama3_70b,qwen2_7b,llama3_8b_d64")
    assert list(plan("+experiment=attention").points) == list(typed.points)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "run"),
    [
        ("peers", "outputs/reference/h100"),
        ("peers_serving", "outputs/reference/h100-serving"),
        ("peers_prefill", "outputs/reference/h100-prefill"),
        ("peers_heads", "outputs/reference/h100-heads"),
        ("peers_decode", "outputs/reference/h100-decode"),
        ("random_decode", "outputs/reference/h100-random-decode"),
        ("random_paged_decode", "outputs/reference/h100-random-paged-decode"),
        ("random_prefill", "outputs/reference/h100-random-prefill"),
        ("random_serving", "outputs/reference/h100-random-serving"),
        ("peers_fp8", "outputs/reference/h100-fp8"),
        ("peers_sinks", "outputs/reference/h100-sinks"),
        ("peers_mla", "outputs/reference/h100-mla"),
        ("random_fp8", "outputs/reference/h100-random-fp8"),
        ("random_sinks", "outputs/reference/h100-random-sinks"),
        ("random_mla", "outputs/reference/h100-random-mla"),
        ("peers_windows", "outputs/reference/h100-windows"),
        ("peers_mla_prefill", "outputs/reference/h100-mla-prefill"),
        ("served,served_fp8,served_mla", "outputs/reference/h100-served"),
        ("reference", "tests/releases/0.1/reference.parquet"),
    ],
)
def test_an_experiment_plans_the_points_of_its_published_run(name, run):
    published = sweeper.load(ROOT / run)
    assert set(plan(f"+experiment={name} device=cuda").points) == set(published.point_id)


@pytest.mark.parametrize(("name", "scenario"), [("peers", "prefill"), ("served", "paged_prefill")])
def test_one_scenario_of_an_experiment_plans_its_part_of_the_whole(name, scenario):
    run = "outputs/reference/h100" + "-served" * (name == "served")
    published = sweeper.load(ROOT / run).query("scenario == @scenario and model != 'qwen3_32b'")
    made = plan(f"+experiment={name} scenario={scenario} device=cuda")
    assert set(made.points) == set(published.point_id)


SWEPT = """\
defaults: [nightly, _self_]
hydra:
  sweeper:
    params:
      model: llama3_8b,llama3_70b
      batch: range(1,3)
"""


def test_sweeper_params(files):
    files("conf/experiment/swept.yaml", SWEPT)
    expected = [("decode", m, batch) for m in ("llama3_8b", "llama3_70b") for batch in (1, 2)]
    assert shapes("+experiment=swept") == expected
    assert shapes("+experiment=swept batch=9 model=qwen2_7b") == [("decode", "qwen2_7b", 9)]
    assert shapes("+experiment=swept ~hydra.sweeper.params") == [("decode", "qwen2_7b", 3)]
    assert [b for *_, b in shapes("+experiment=nightly +hydra.sweeper.params.batch=4,5")] == [4, 5]


@pytest.mark.parametrize(
    "flags", ["--config-path elsewhere --config-name mine", "-cp elsewhere -cn mine.yaml"]
)
def test_a_primary_config_of_ones_own(flags, files):
    text = (
        "defaults:\n  - sweeper\n  - override scenario: decode\n  - _self_\nbatch: 5\ncontext: 8\n"
    )
    files("elsewhere/mine.yaml", text)
    assert shapes(flags) == [("decode", "llama3_8b", 5)]
    assert shapes(f"{flags} model=qwen2_7b batch=6") == [("decode", "qwen2_7b", 6)]


def test_a_primary_config_needs_no_defaults_list(files):
    files("conf/mine.yaml", "scenario: decode\nmodel: [qwen2_7b]\nbatch: 5\ncontext: 8\n")
    assert shapes("--config-name mine") == [("decode", "qwen2_7b", 5)]


@pytest.mark.parametrize(
    ("words", "folder"),
    [
        ("hydra.run.dir=a", "a"),
        ("hydra.sweep.dir=b", "b"),
        ("hydra.run.dir=a hydra.sweep.dir=b", "a"),
        ("hydra.run.dir=a hydra.sweep.dir=b -m", "b"),
        ("hydra.run.dir=a hydra.sweep.dir=b batch=1,2", "b"),
        ("'hydra.run.dir=runs/${hydra.job.name}-${seed}'", "runs/sweeper-7"),
        ("'hydra.sweep.dir=runs/${hydra:runtime.choices.scenario}' -m", "runs/decode"),
        ("'hydra.run.dir=${hydra.job.override_dirname}'", "device=cpu,+experiment=nightly"),
    ],
)
def test_hydras_folders_are_out(words, folder):
    assert str(request(f"+experiment=nightly {words}").out) == folder


def test_a_sweep_writes_to_its_folder_alone(cli, files):
    text = "defaults: [nightly, _self_]\nhydra:\n  sweep:\n    dir: runs/${now:%Y}\n"
    files("conf/experiment/dated.yaml", text)
    assert str(request("+experiment=dated out=other").out) == "other"
    finished = cli("+experiment=dated", "-m", "device=cpu", "timing.samples=2")
    assert finished.returncode == 0, finished.text
    assert {path.name for path in cli.cwd.iterdir()} == {"conf", "runs"}
    assert len(list(cli.cwd.glob("runs/2???/results.parquet"))) == 1


def test_hydras_resolver_sees_each_jobs_own_choices(files):
    label = "${hydra:runtime.choices.scenario} ${hydra:runtime.choices.model}"
    files("conf/experiment/named.yaml", f"label: {label}\n")
    made = plan("+experiment=named scenario=decode,prefill model=llama3_8b,qwen2_7b")
    labels = {case.label: made.jobs[case.job] for case in made.cases}
    assert len(labels) == 4
    assert all(label == f"{job.scenario} {job.model}" for label, job in labels.items())


@pytest.mark.parametrize("label", ["${hydra:b}", "a\\${x}\\\\${"])
def test_a_typed_label_stays_text_beside_an_interpolation(label):
    assert plan(f"+experiment=nightly 'label={label}' 'batch=${{tp}}'").cases[0].label == label


def test_a_deleted_key_takes_its_default(files):
    files("conf/scenario/tuned.yaml", "defaults: [allreduce]\nenv: {A: 1, B: 2}\n")
    assert plan("+experiment=nightly ~seed").jobs[0].seed == 0
    assert plan("+experiment=nightly ~model").jobs[0].model == "llama3_8b"
    assert plan("scenario=tuned ~env.A").jobs[0].env == {"B": "2"}
    assert [job.env for job in plan("scenario=tuned,decode ~env").jobs] == [{}, {}]
    default = plan("scenario=decode model=qwen2_7b backends=[sdpa] context=32")
    assert list(plan("+experiment=nightly ~batch").points) == list(default.points)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("defaults", ["[llama3_8b, _self_]", "[llama3_8b]"])
def test_a_model_builds_on_another(defaults, files):
    files("conf/model/wide.yaml", f"defaults: {defaults}\nq_heads: 64\n")
    [base], [wide] = (plan(f"scenario=decode model={name}").jobs for name in ("llama3_8b", "wide"))
    assert wide.model == "wide" and wide.geometry == base.geometry | {"q_heads": 64}


def test_cfg(shown):
    line = "+experiment=nightly timeout=${seed}"
    job = yaml.safe_load(shown(f"{line} --cfg job"))
    assert (job["timeout"], job["model"]["q_heads"]) == ("${seed}", 28) and "hydra" not in job
    assert yaml.safe_load(shown(f"{line} --cfg job --resolve"))["timeout"] == 7
    hydra = yaml.safe_load(shown(f"{line} --cfg hydra"))["hydra"]
    assert hydra["launcher"] == {"_target_": "hydra_plugins.sweeper.TorchrunLauncher"}
    assert yaml.safe_load(shown(f"{line} --cfg job -p timing"))["min_samples"] == 10
    assert "launcher" in shown("+experiment=nightly --cfg hydra --resolve")


def test_cfg_shows_a_letter_that_the_locale_lacks(cli):
    shown = cli("scenario=decode", "label=Zoë", "--cfg", "job", env={"PYTHONIOENCODING": "ascii"})
    assert "label: Zo\\xeb" in shown.stdout, shown.text


@pytest.mark.parametrize("flag", ["--cfg job", "--cfg all --resolve", "--info"])
def test_no_secret_is_shown(flag, shown):
    text = shown(f"scenario=decode env.HUB_TOKEN=hunter2 env.URL=ftp://bob:hunter2@host {flag}")
    assert "HUB_TOKEN" in text and "hunter2" not in text


def test_info_and_hydra_help(shown, cli):
    assert "experiment/nightly" in shown("+experiment=nightly --info defaults")
    assert {"TorchrunLauncher", "PlanSweeper"} <= set(shown("--info plugins").split())
    assert "--config-name" in cli("--hydra-help").stdout


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("scenario=paged_d", ["scenario=paged_decode"]),
        ("+experiment=ni", ["+experiment=nightly"]),
        ("scenario=decode model=qwen2_7", ["model=qwen2_7b"]),
        ("+scenario=decode batch=1,2 timing.pr", ["timing.precision="]),
        ("scenario=nonsense timing.pr", []),
    ],
)
def test_completion(typed, offered, shown, monkeypatch):
    monkeypatch.setenv("COMP_LINE", f"sweeper {typed}")
    assert shown("-sc query=bash").split() == offered


def test_completion_installs(shown):
    assert "complete -o nospace" in shown("-sc install=bash")


UNSUPPORTED = [
    ("hydra/sweeper=optuna", "hydra/sweeper"),
    ("hydra/sweeper=basic", "hydra/sweeper"),
    ("hydra.sweeper.max_batch_size=2", "hydra.sweeper.max_batch_size"),
    ("hydra.searchpath=[x]", "hydra.searchpath"),
    ("hydra.job.chdir=true", "hydra.job.chdir"),
    ("+hydra.job.env_set.A=1", "hydra.job.env_set"),
    ("+hydra.callbacks.mine._target_=a.B", "hydra.callbacks"),
    ("hydra.output_subdir=x", "hydra.output_subdir"),
    ("hydra.sweep.subdir=x", "hydra.sweep.subdir"),
    ("hydra.verbose=true", "hydra.verbose"),
    ("hydra/job_logging=none", "hydra/job_logging"),
    ("--experimental-rerun x", "--experimental-rerun"),
    ("model@other=qwen2_7b", "model@other"),
    ("batch=interval(1,2)", "interval"),
]


@pytest.mark.parametrize(("words", "name"), UNSUPPORTED)
def test_what_is_unsupported_is_refused_by_name_and_listed(words, name):
    with pytest.raises(ConfigError, match=f"{re.escape(name)}.* is not (supported|a list)"):
        plan(f"scenario=decode '{words}'" if "(" in words else f"scenario=decode {words}")
    assert name in (ROOT / "docs/hydra.md").read_text().partition("## Not supported")[2]


@pytest.mark.parametrize(
    ("text", "words", "cause"),
    [
        ("defaults: [nightly, {override /hydra/sweeper: basic}]", "", "hydra/sweeper=basic is not"),
        ("defaults: [nightly, {override /hydra/sweeper: optuna}]", "", "optuna"),
        ("defaults: [nightly]\nhydra: {job: {chdir: true}}", "", "x.yaml: hydra.job.chdir"),
        ("defaults: [nightly]\nbacth: 2", "", "x.yaml.*'bacth'.*'batch'"),
        ("defaults: [nightly]\nhydra: {sweeper: {params: {bacth: '1,2'}}}", "", "x.yaml.*bacth"),
        ("defaults: [nightly]\nlabel: ???", "", "x.yaml leaves label open"),
        ("defaults: [{override /scenario: decod}]", "", "'decod'.*'decode'"),
        ("defaults: [peers]\nbacth: 2", "scenario=prefill", "x.yaml.*'bacth'.*'batch'"),
        ("defaults: [peers]", "scenario=prefill page_size=32", "'page_size'.*for .*paged_decode"),
        ("defaults: [peers]", "scenario=prefill backends=[xqa]", "xqa does not serve prefill"),
        ("defaults: [peers]", "scenario=allreduce", "peers.yaml.*'page_size'"),
        ("defaults: [x]", "", "includes itself"),
        ("seed: 1", "", "name a scenario"),
        ("defaults: [nightly]", "~sede", "~sede deletes nothing.*'seed'"),
        ("defaults: [nightly]", "out=a hydra.run.dir=b", "not both"),
        ("defaults: [nightly]", "--config-name none", "there is no none.yaml"),
        ("defaults: [nightly]", "--config-path none", "'none' is not a folder"),
    ],
)
def test_a_bad_experiment_is_refused_with_its_cause(text, words, cause, files):
    files("conf/experiment/x.yaml", text)
    with pytest.raises(ConfigError, match=cause):
        plan(f"+experiment=x {words}")


OUTER = """\
import sys, hydra
from hydra.core.hydra_config import HydraConfig

@hydra.main(config_path="outer", config_name="app", version_base="1.3")
def main(config):
    assert config.n > 2 or not {"sweeper", "torch", "pydantic"} & set(sys.modules)
    assert "sweeper" not in [source.schema for source in HydraConfig.get().runtime.config_sources]
    import sweeper
    rows = sweeper.run(["+experiment=nightly", "device=cpu", f"batch={config.n}"])
    assert HydraConfig.get().job.name == "app" and hydra.compose("app").n == 1
    print("measured", *rows.batch, *rows.status)

main()
"""


@pytest.mark.slow
def test_another_hydra_program_is_undisturbed_and_can_call_sweeper(files):
    files("app.py", OUTER)
    files("outer/app.yaml", "n: 1")
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    words = [sys.executable, "app.py", "-m", "n=2,3"]
    done = subprocess.run(words, env=env, text=True, capture_output=True, check=False)
    assert re.findall("measured (.*)", done.stdout) == ["2 ok", "3 ok"], done.stderr


def test_only_hydras_public_modules_are_imported():
    sources = [*ROOT.glob("sweeper/**/*.py"), *ROOT.glob("hydra_plugins/*.py")]
    imported = {
        m
        for path in sources
        for m in re.findall(r"(?:from|import) ((?:hydra|omegaconf)\S*)", path.read_text())
    }
    assert "hydra.plugins.launcher" in imported
    assert not [module for module in imported if "._" in module]
