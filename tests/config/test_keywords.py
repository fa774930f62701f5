"""The keywords of `sweeper.run`, and the functions among them."""

import shlex
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import sweeper
from sweeper import targets
from sweeper.config.functions import Functions
from sweeper.config.keywords import as_words
from tests.planning import plan, write


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def planned(**keywords):
    return plan(shlex.join(as_words(keywords, Functions(Path.cwd()))))


@pytest.mark.parametrize(
    ("keywords", "line"),
    [
        ({"batch": [1, 8], "context": "1k..2k"}, "batch=1,8 context=1k..2k"),
        ({"batch": np.array([1, 8]), "context": range(1, 3)}, "batch=1,8 context=1,2"),
        ({"model": ("qwen2_7b", "llama3_8b"), "tp": [1, 2]}, "model=qwen2_7b,llama3_8b tp=1,2"),
        ({"model": {"q_heads": 8}, "dtype": torch.float16}, "model.q_heads=8 dtype=fp16"),
        ({"timing": {"samples": 3}, "timing.warmup": 1}, "timing.samples=3 timing.warmup=1"),
        ({"env": {"A": ["x", "1.10"], "B": "a,b"}}, """env.A=x,1.10 'env.B="a,b"'"""),
        ({"kv_lens": [5, 7], "label": "${a}, [b]"}, "kv_lens=[5,7] 'label=${a}, [b]'"),
        ({"window": [None, 8], "sinks": True}, "window=null,8 sinks=true"),
        ({"backends": "sdpa", "options": {"fold": [1, 0]}}, "backends=sdpa options.fold=1,0"),
        ({"experiment": "scaling"}, "+experiment=scaling"),
    ],
)
def test_keywords_plan_what_the_command_line_does(keywords, line):
    ours, theirs = (
        planned(scenario="paged_decode", **keywords),
        plan(f"scenario=paged_decode {line}"),
    )
    assert {*ours.points} == {*theirs.points} and ours.cases[0].label == theirs.cases[0].label
    assert ours.jobs[0].timing == theirs.jobs[0].timing


def test_a_list_of_paths_is_a_sweep(tmp_path):
    for name, length in (("a,b.csv", 5), ("c d.csv", 7)):
        write(name, f"{length}\n", tmp_path)
    traces = [Path("a,b.csv"), tmp_path / "c d.csv"]
    cases = planned(scenario="paged_decode", batch=1, trace=traces).cases
    assert [case.params["kv_lens"] for case in cases] == [[5], [7]]


def test_any_callable_is_a_backend_with_its_name():
    def times(problem, factor=1):
        return problem * factor

    entry = {"name": "thrice", "prepare": partial(times, factor=3)}
    listed = [times, lambda problem: -problem, entry]
    (job,) = planned(scenario="decode", backends=listed, baseline=times).jobs
    results = {one.name: targets.load(one.target)(5) for one in job.backends}
    assert (results, job.baseline) == ({"times": 5, "lambda": -5, "thrice": 15}, "times")


def holding(value):
    def mine(problem):
        return value

    return mine


@pytest.mark.parametrize(
    ("keywords", "said"),
    [
        ({"backends": [holding(threading.Lock())]}, "mine refers to something that cannot be sent"),
        ({"backends": [holding(bytes(2**26))]}, "over 64 MiB"),
        ({"backends": [holding("hf_" + "a" * 34)]}, "a password or token"),
        ({"backends": [holding(1), holding(2)]}, "two are named 'mine'"),
        ({"backends": [holding(1)], "nnodes": 2, "rdzv_endpoint": "localhost:1"}, "other nodes"),
        ({"batch": {1, 2}}, "batch must be a number, a flag, text or a list"),
        ({"bacth": 1}, "did you mean 'batch'"),
    ],
)
def test_what_cannot_run_is_refused_and_leaves_nothing(tmp_path, keywords, said):
    with pytest.raises(sweeper.ConfigError, match=said):
        sweeper.run(scenario="decode", device="cpu", **keywords)
    assert list(tmp_path.iterdir()) == []


def test_step_takes_keywords_too(capsys):
    sweeper.run("step", model="gpt_oss_20b", batch=3, device="cpu", dry_run=True)
    assert "paged_prefill, gpt_oss_20b" in capsys.readouterr().out
