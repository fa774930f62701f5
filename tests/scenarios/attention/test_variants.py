"""The check feels every variant, through the real runner."""

import pytest

from sweeper.config.overrides import literal

MODULE = "tests.scenarios.attention.variant_faults"
ALL = ["window", "chunk", "softcap", "sinks", "scale", "kv_dtype", "v_head_dim", "kv_len"]
HEADS = ["model.q_heads=4", "model.kv_heads=2", "model.head_dim=64"]
SHAPES = {
    "decode": {"batch": 2, "context": 3000},
    "prefill": {"q_len": 200, "prefix": 1000},
    "paged_decode": {"kv_lens": [3000, 5, 1100], "page_size": 16},
    "paged_prefill": {"q_lens": [90, 1, 30], "kv_lens": [1200, 700, 30], "page_size": 16},
}
FAULTS = [
    ({"window": 1024}, ["window_too_wide", "window_too_narrow"]),
    ({"chunk": 512}, ["chunk_as_window"]),
    ({"softcap": 50}, ["no_cap", "other_cap", "cap_before_scale"]),
    ({"sinks": True}, ["no_sinks", "other_heads_sink", "sink_in_both_splits", "scaled_sinks"]),
    ({"scale": 84**-0.5}, ["default_scale"]),  # 15% off, as in Gemma 3
    ({"kv_dtype": "fp8"}, ["swapped_scales", "no_k_scale"]),
]


def entry(function, name=None, **options):
    fields = {"prepare": f"{MODULE}:{function}", "options": options, "accepts": ALL}
    return {"name": name or function, **fields}


def check(cli, scenario, shapes, entries, *words):
    return cli.sweep(
        *(f"scenario={scenario}", f"shapes={literal(shapes)}", f"backends={literal(entries)}"),
        *("check_only=true", "timing.max_time=0.01", "env.OMP_NUM_THREADS=1", *words),
    )


@pytest.mark.slow
@pytest.mark.parametrize("scenario", SHAPES)
def test_each_misreading_is_wrong_alone_and_among_all_the_variants(cli, scenario):
    faults = [one for one in FAULTS if "paged" in scenario or "kv_dtype" not in one[0]]
    together = {key: value for variant, _ in faults for key, value in variant.items()}
    together |= {"window": 300, "chunk": 2048 if "decode" in scenario else 1024}
    names = [name for _, names in faults for name in names]
    shapes = [SHAPES[scenario] | variant | {"label": names[0]} for variant, names in faults]
    shapes.append(SHAPES[scenario] | together | {"label": "together"})
    entries = ["sdpa", entry("in_16_bits"), *(entry("backend", one, fault=one) for one in names)]
    rows = check(cli, scenario, shapes, entries, *HEADS).rows.set_index(["label", "backend"])

    honest = rows[rows.index.get_level_values("backend").isin(["sdpa", "in_16_bits"])]
    assert set(honest.status) == {"ok"}, dict(honest.reason.dropna())
    expected = [(names[0], name) for _, names in faults for name in names]
    expected += [("together", name) for name in names]
    if "decode" in scenario:  # its one query lies further than a window into its chunk
        expected.remove(("together", "chunk_as_window"))
    assert [key for key in expected if rows.status[key] != "wrong"] == []


def test_a_kernel_that_rounds_q_races_if_it_says_so(cli):
    entries = [
        entry("rounds_q"),
        entry("rounds_q", "silent", says_so=False),
        entry("rounds_q", "swapped", fault="swapped_scales"),
        entry("rounds_q", "too_wide", fault="window_too_wide"),
        entry("rounds_q", "twice", fault="sink_in_both_splits"),
        entry("stores_unscaled"),
    ]
    shape = {"batch": 16, "context": 600, "window": 500, "sinks": True, "kv_dtype": ["auto", "fp8"]}
    finished = cli.sweep(
        "scenario=paged_decode",
        f"shapes={literal([shape])}",
        f"backends={literal(entries)}",
        *HEADS,
    )
    rows = finished.rows.set_index(["kv_dtype", "backend"])
    assert list(rows.status["fp8"][lambda status: status != "wrong"].index) == ["rounds_q"]
    honest = rows.loc["fp8", "rounds_q"]
    assert (honest.status, honest.kind) == ("ok", "exact")
    assert "lossy: rounds q to fp8" in honest.warnings
    assert "did not store the new values" in rows.reason["fp8", "stores_unscaled"]
    assert rows.status["auto", "rounds_q"] == "wrong"  # a 16-bit cache gives it no cause


def test_a_released_backend_is_unsupported_and_never_wrong(cli):
    shapes = [{"q_len": 8} | variant for variant, _ in FAULTS[:-1]]
    shapes += [{"q_len": 8, "kv_len": 3, "causal": False, "label": "cross"}]
    shapes += [{"q_len": 8, "kv_len": 20, "scale": 0.125, "label": "plain"}]
    words = [*HEADS, "model.v_head_dim=64,32"]
    rows = check(cli, "prefill", shapes, [f"{MODULE}:as_released"], *words).rows
    is_plain = (rows.label == "plain").fillna(False) & (rows.v_head_dim == 64)
    assert list(rows.status[is_plain]) == ["ok"]
    assert list(rows.status[~is_plain]) == ["unsupported"] * 13
    assert list(rows.reason[rows.label == "cross"]) == [
        "its entry does not accept kv_len",
        "its entry does not accept v_head_dim, kv_len",
    ]


def test_mla_decode(cli):
    entries = ["sdpa", entry("in_16_bits"), entry("backend", "unabsorbed", fault="default_scale")]
    shape = {"kv_lens": [700, 4, 65], "q_len": [1, 4], "kv_dtype": ["auto", "fp8"]}
    rows = check(cli, "mla_decode", [shape], entries, "tp=32").rows
    assert list(rows.status) == ["ok", "ok", "wrong"] * 4, list(rows.reason)
