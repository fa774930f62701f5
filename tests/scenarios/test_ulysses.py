from pathlib import Path

import pytest

from sweeper import ConfigError, Shape
from sweeper.scenarios.communication.partition import local_kv_heads, partition
from sweeper.scenarios.ulysses import SCENARIO

FAULTY = Path(__file__).with_name("faulty_collectives.py")
STAGES = ["forward_all_to_all", "attention", "inverse_all_to_all"]
MISSHAPEN = {
    "heads_first": "output has shape",
    "double_on_rank_1": "rank 1: output has dtype torch.float64",
    "with_lse": "output is a tuple",
}


def shape(q_heads, kv_heads, ranks, seq_len=10):
    params = {"seq_len": seq_len, "batch": 1, "causal": False}
    return Shape(params, q_heads=q_heads, kv_heads=kv_heads, head_dim=8, world_size=ranks)


@pytest.mark.parametrize(
    ("q_heads", "kv_heads", "ranks", "expected"),
    [
        (8, 4, 2, [[0, 1], [2, 3]]),  # whole groups
        (8, 1, 4, [[0]] * 4),
        (18, 3, 2, [[0, 0, 1], [1, 2, 2]]),  # six readers and three: groups of three
        (14, 2, 4, [[0], [0, 0, 0, 1], [1], [1]]),
    ],
)
def test_kv_heads_are_repeated_only_where_a_slice_cuts_a_group(q_heads, kv_heads, ranks, expected):
    point = shape(q_heads, kv_heads, ranks)
    held = [[p.kv_heads[i] for i in local_kv_heads(p, point)] for p in partition(point)]
    assert held == expected


def test_the_wire_leaves_out_what_stays_and_counts_a_shared_kv_head_for_each_reader():
    vector = 8 * 2
    away = [7, 7, 8, 8]  # of the ten tokens, those that each rank does not hold
    q_rows = sum(a * heads for a, heads in zip(away, [2, 2, 2, 1], strict=True))
    work = SCENARIO.work(shape(7, 1, 4))
    assert work.flops == 4 * 2 * 8 * 10 * 10
    assert work.columns["forward_payload_bytes"] == 10 * (7 + 2) * vector
    assert work.columns["forward_wire_bytes"] == (q_rows + 2 * sum(away)) * vector
    assert work.columns["inverse_payload_bytes"] == 10 * 7 * vector
    assert work.columns["inverse_wire_bytes"] == q_rows * vector
    assert SCENARIO.work(shape(7, 1, 1)).columns["forward_wire_bytes"] == 0


@pytest.mark.parametrize(
    ("point", "message"),
    [(shape(3, 1, 4), "3 query heads among 4 ranks"), (shape(8, 1, 4, seq_len=2), "seq_len")],
)
def test_a_rank_with_nothing_to_do_is_refused(point, message):
    with pytest.raises(ConfigError, match=message):
        SCENARIO.resolve(point)


@pytest.fixture(scope="module")
def rows(module_cli):
    (models := module_cli.cwd / "conf" / "model").mkdir(parents=True)
    for name, q_heads, kv_heads in ("seven", 7, 7), ("cut", 14, 2):
        text = f"q_heads: {q_heads}\nkv_heads: {kv_heads}\nhead_dim: 32\nhidden: 64\n"
        (models / f"{name}.yaml").write_text(text)
    names = ["attention", "last_key_dropped", "kv_copied", "none_on_rank_1", *MISSHAPEN]
    bound = f"{{name:bound,prepare:{FAULTY}:kv_copied,kind:bound}}"
    backends = ",".join(["sdpa", bound, *(f"{FAULTY}:{name}" for name in names)])
    words = ["model=seven,cut", "nproc=4", "seq_len=10", "batch=[1,2]", f"backends=[{backends}]"]
    rows = module_cli.sweep("scenario=ulysses", *words).rows
    return rows.set_index(rows.backend.str.removeprefix("faulty_collectives:").rename("name"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "status"),
    [
        ("sdpa", "ok"),
        ("attention", "ok"),
        ("bound", "ok"),
        ("kv_copied", "wrong"),
        ("last_key_dropped", "wrong"),
        ("none_on_rank_1", "unsupported"),
    ],
)
def test_the_output_is_checked_against_the_whole_sequence(rows, backend, status):
    assert list(rows.status[backend]) == [status] * 4


@pytest.mark.slow
@pytest.mark.parametrize("backend", MISSHAPEN)
def test_an_output_that_cannot_be_exchanged_is_wrong(rows, backend):
    assert list(rows.status[backend]) == ["wrong"] * 4
    assert all(MISSHAPEN[backend] in reason for reason in rows.reason[backend])


@pytest.mark.slow
def test_rows_show_the_ragged_split_and_each_stage(rows):
    row = rows[(rows.model == "seven") & (rows.batch == 1)].loc["attention"]
    assert (list(row.head_lengths), list(row.token_lengths)) == ([2, 2, 2, 1], [3, 3, 2, 2])
    assert (row["dtype"], row.backend_detail, list(row.stages)) == ("fp32", "einsum", STAGES)
    for stage in STAGES:
        assert 0 < row[f"{stage}_min_us"] <= row[f"{stage}_us"] <= row[f"{stage}_max_us"]
