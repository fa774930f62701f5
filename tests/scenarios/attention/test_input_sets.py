"""The closed form is right, and its inputs expose what random ones hide."""

import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from tests.scenarios.attention.support import (
    SCENARIOS,
    case,
    random_case,
    textbook,
    textbook_output,
)

SUBTLE = {
    "skips_a_middle_key": "equal scores",
    "has_no_maximum": "large scores",
    "starts_its_maximum_at_zero": "large scores",
    "keeps_the_first_tiles_maximum": "large scores",
}
ROWS = ["leaves_a_row_zero", "stops_at_token_64", "forgets_head_1", "repeats_a_query"]


def sweep(cli, file, names, *words, heads=(4, 2, 32)):
    shutil.copy(Path(__file__).with_name(f"{file}.py"), cli.cwd)
    model = [
        f"model.{k}={v}" for k, v in zip(("q_heads", "kv_heads", "head_dim"), heads, strict=False)
    ]
    listed = ",".join(f"./{file}.py:{name}" for name in names)
    finished = cli.sweep(*words, *model, "batch=1", f"backends=[{listed}]")
    rows = finished.rows
    return finished, rows.set_index(rows.backend.str.removeprefix(f"{file}:"))


@pytest.mark.parametrize("heads", [(6, 2, 64), (1, 1, 16), (3, 3, 2)])
@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("decode", {"batch": 3, "context": 1}),
        ("decode", {"batch": 2, "context": 777}),
        ("prefill", {"batch": 2, "q_len": 70, "prefix": 33, "layout": "bhsd"}),
        ("prefill", {"q_len": 65, "causal": False, "layout": "fused_qkv"}),
        ("paged_decode", {"kv_lens": [1, 2, 16, 17, 300], "page_size": 16}),
        ("paged_prefill", {"q_lens": [1, 70, 5], "kv_lens": [300, 70, 18], "page_size": 3}),
    ],
)
def test_the_closed_form_is_what_a_textbook_computes(name, given, heads):
    assert_closed_form(case(name, heads=heads, **given))


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("name", SCENARIOS)
def test_the_closed_form_of_any_variant(name, seed):
    given = random_case(name, random.Random(f"{name} {seed}"))
    assert_closed_form(case(name, **given | {"dtype": "fp32"}), atol=2e-4)


def assert_closed_form(built, atol=1e-9):
    for draw, input_set in enumerate(built.scenario.input_sets(built.site.shape), start=1):
        site = replace(built.site, draw=draw)
        input_set.fill(built.problem, site)
        right = textbook_output(built.problem)
        closed = input_set.reference(built.problem, site).values.double()
        torch.testing.assert_close(closed, right, rtol=2**-8, atol=atol)


@pytest.mark.slow
def test_a_page_lost_from_16k_tokens(cli):
    words = ["scenario=paged_decode", "model=llama3_70b", "tp=8", "context=16k", "page_size=16"]
    _, rows = sweep(cli, "faulty", ["honest", "skips_a_middle_page"], *words, heads=())
    assert dict(rows.status) == {"honest": "ok", "skips_a_middle_page": "wrong"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "words", [("scenario=decode", "context=4k"), ("scenario=ulysses", "seq_len=1001", "nproc=2")]
)
def test_lost_keys_and_unsafe_softmaxes_are_wrong(cli, words):
    _, rows = sweep(cli, "subtle", ["honest_in_16_bits", *SUBTLE], *words)
    assert rows.status["honest_in_16_bits"] == "ok", rows.reason["honest_in_16_bits"]
    for name, inputs in SUBTLE.items():
        assert rows.status[name] == "wrong"
        if name != "skips_a_middle_key":  # which random inputs may expose by luck
            assert f"inputs: {inputs}, which suggests a softmax" in rows.reason[name]


@pytest.mark.slow
def test_a_lone_head_meets_every_kind_of_large_score(cli):
    _, rows = sweep(cli, "subtle", SUBTLE, "scenario=decode", "context=4k", heads=(1, 1, 64))
    assert list(rows.status) == ["wrong"] * len(SUBTLE)


@pytest.fixture(scope="module")
def checked(module_cli):
    words = ["scenario=prefill", "q_len=2k", "check_only=true", "timing.max_time=0.01"]
    return sweep(module_cli, "subtle", ["honest_in_16_bits", *ROWS], *words)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("leaves_a_row_zero", ["request 0, token 682, head", " is 0, expected ", "token 682 only"]),
        ("stops_at_token_64", ["on equal scores: 7,936 of 8,192 rows are off: all tokens from 64"]),
        ("forgets_head_1", ["rows are off: head 1 only", "inputs: ordinary, in its first call"]),
        ("repeats_a_query", ["token 682 only"]),
    ],
)
def test_a_wrong_row_says_where(checked, name, words):
    row = checked[1].loc[name]
    assert row.status == "wrong"
    assert all(word in row.reason for word in words), row.reason


def test_check_only_times_nothing_and_saves_what_failed(checked):
    finished, rows = checked
    honest, wrong = rows.loc["honest_in_16_bits"], rows.loc["leaves_a_row_zero"]
    assert (honest.status, honest.checked_fraction) == ("ok", 1)
    assert rows[["median_us", "samples_us"]].isna().all(axis=None)
    assert f"saved: failures/{wrong.point_id}.pt" in wrong.reason
    saved = torch.load(finished.out / "failures" / f"{wrong.point_id}.pt")
    right = textbook(*(saved["inputs"][name][0] for name in "qkv"), causal=True)[682]
    assert not saved["outputs"]["output"][0, 682].any()
    torch.testing.assert_close(
        saved["expected"]["output"][0, 682].double(), right, rtol=0.01, atol=1e-4
    )
