import pytest

from sweeper import ConfigError, Shape
from sweeper.scenarios.ring import SCENARIO, tokens
from tests.entries import backends
from tests.scenarios.planted import FAULTY, planted

MODEL = ["model.q_heads=6", "model.kv_heads=2", "model.head_dim=24"]
FAULTS = ["key_lost_on_rank_1", "lse_in_base_2", "lse_is_the_maximum", "lse_with_no_maximum"]


def shape(seq_len, ranks, causal=True):
    params = {"seq_len": seq_len, "batch": 1, "causal": causal}
    return Shape(params, q_heads=4, kv_heads=2, head_dim=8, world_size=ranks)


def test_zigzag_gives_each_rank_the_same_work():
    assert tokens(shape(8, 2)) == [[range(2), range(6, 8)], [range(2, 4), range(4, 6)]]
    assert SCENARIO.work(shape(64, 4)).flops == 4 * 4 * 8 * (64 * 65 // 2) / 4
    work = SCENARIO.work(shape(10, 3, causal=False))
    assert work.flops == 4 * 4 * 8 * 4 * 10
    assert work.columns == {"token_lengths": [4, 3, 3], "wire_bytes": 2 * 10 * 2 * 2 * 8 * 2}


def test_a_rank_with_no_token_is_refused():
    with pytest.raises(ConfigError, match=r"3 tokens .* among 4 ranks"):
        SCENARIO.resolve(shape(3, 4))


@pytest.fixture(scope="module")
def rows(module_cli):
    listed = [planted("attention", fault) for fault in ("sound", "mask_off_by_one", *FAULTS)]
    plain = {"name": "plain", "prepare": f"{FAULTY}:attention"}
    words = ["nproc=3", "seq_len=47", "batch=2", "causal=[true,false]", "dtype=bf16"]
    listed = backends({"name": "sdpa"}, plain, *listed)
    return module_cli.sweep("scenario=ring", *MODEL, *words, listed).rows.set_index("backend")


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_wrong(rows, fault):
    assert list(rows.status[fault]) == ["wrong", "wrong"]


@pytest.mark.slow
def test_sound_backends_pass_and_the_mask_counts(rows):
    assert list(rows.status[["sdpa", "sound"]]) == ["ok"] * 4
    assert list(rows.checked_fraction["sdpa"]) == [1, 1]
    assert list(rows.status["mask_off_by_one"]) == ["wrong", "ok"]


@pytest.mark.slow
def test_an_entry_must_accept_lse(rows):
    assert set(rows.reason["plain"]) == {"its entry does not accept lse"}


@pytest.mark.slow
def test_rows_show_attention_transport_and_what_was_hidden(rows):
    for _, row in rows.loc["sdpa"].iterrows():
        saved = row.attention_us + row.transport_us - row.median_us
        share = min(max(saved / row.transport_us, 0), 1)
        assert row.transport_hidden_pct == pytest.approx(100 * share)
        assert sum(row.token_lengths) == 47


@pytest.mark.slow
def test_any_length_on_any_ranks_and_ulysses_takes_the_same_keys(cli):
    words = ["nproc=1,4", "seq_len=[4,7,9]", "causal=true", "batch=2"]
    finished = cli.sweep("scenario=ring,ulysses", *MODEL, *words)
    assert list(finished.rows.status) == ["ok"] * 12, finished.text
    assert "ring against ulysses" in finished.stdout


def test_a_backend_that_returns_no_lse_is_told_so(cli):
    words = ["scenario=ring", "nproc=1", "inline=true", backends(planted("attention", "no_lse"))]
    assert "must return (out, lse)" in cli.sweep(*words, *MODEL).rows.reason.item()
