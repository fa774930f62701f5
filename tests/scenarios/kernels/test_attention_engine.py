"""One schedule and one call serve every step of a server."""

import pytest
import torch

pytest.importorskip("triton")

from tests.scenarios.kernels import attention_engine_trials as trials
from tests.scenarios.kernels.attention_trials import Heads

SMALL = 2, 400, 900, 5  # slots, tokens a step, the longest request, the page size
FINE = {"hopper": 0, "block_m": 64, "block_n": 64, "workers": 3, "shortest_split": 64}


@pytest.mark.parametrize(
    "variant", [{}, {"window": 600, "sinks": True}, {"chunk": 777, "softcap": 3.0}], ids=str
)
def test_a_small_server(run, variant):
    assert run(trials.serve, Heads(3, 1, 16), 6, 1, SMALL, options=FINE, **variant)["split"]


@pytest.mark.parametrize("variant", [{}, {"window": 600, "sinks": True}], ids=str)
def test_a_small_server_of_decodes(run, variant):
    options = {"decodes": True, "workers": 3}
    kinds = run(trials.serve, Heads(18, 1, 64), 8, 1, (3, 3, 3000, 5), options=options, **variant)
    assert kinds["split"]


@pytest.mark.slow
@pytest.mark.parametrize(("q_len", "how"), [(1, "graph"), (3, "compile")])
def test_a_small_server_of_mla(run, q_len, how):
    sizes, given = (3, 3 * q_len, 3000, 5), {"mla": q_len, "v_dim": 128}
    assert run(trials.serve, Heads(5, 1, 144), 8, 1, sizes, how, {"workers": 3}, **given)["split"]


def test_every_layer_finds_the_queue_full(run):
    assert run(trials.queued_twice)


def test_a_step_compiles_as_one_graph(run):
    heads = Heads(2, 1, 64, torch.float16)
    assert run(trials.serve, heads, 5, 2, SMALL, "compile", FINE)["split"]


@pytest.mark.slow
@pytest.mark.parametrize("decodes", [False, True])
def test_the_ops_pass_opcheck(run, decodes):
    passed = run(trials.opcheck, decodes)
    assert passed == ["update_schedule", "append_and_attend", "paged_attention"]


def test_a_schedule_of_mla_serves_either_kernel(run):
    run(trials.mla_with_unaligned_queries)


def test_the_ops_of_mla_pass_opcheck(run):
    assert run(trials.opcheck_mla) == ["mla_append_and_attend", "mla_attention"]


@pytest.mark.gpu
@pytest.mark.parametrize("decodes", [False, True])
def test_one_graph_serves_a_thousand_steps(decodes):
    sizes, options = (12, 12 if decodes else 640, 9000, 16), {"decodes": decodes}
    assert trials.serve("cuda", Heads(16, 2, 128), 1000, 3, sizes, options=options)["split"] > 100


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("heads", "variant"),
    [
        (Heads(8, 1, 64), {"sinks": True}),
        (Heads(71, 1, 64, torch.float16), {}),
        (Heads(4, 2, 256), {}),
        (Heads(4, 4, 192), {"v_dim": 128}),
        (Heads(16, 2, 128), {"fp8": True}),
        (Heads(4, 2, 256), {"window": 2500, "softcap": 50.0}),
        (Heads(5, 1, 128), {"chunk": 2048}),
        (Heads(3, 3, 192), {}),
        (Heads(8, 2, 128), {"softcap": 5.0}),
        (Heads(8, 1, 64), {"window": 1000, "sinks": True}),
    ],
    ids=str,
)
@pytest.mark.parametrize("decodes", [False, True])
def test_servers_of_other_models(heads, variant, decodes):
    options = {"decodes": decodes}
    kinds = trials.serve("cuda", heads, 80, 1, (12, 300, 6000, 16), options=options, **variant)
    assert kinds["split"]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("heads", "given"),
    [
        (Heads(64, 8, 64), {"window": 128, "sinks": True}),
        (Heads(64, 8, 128), {"fp8": True}),
    ],
    ids=str,
)
def test_servers_of_many_short_decodes(heads, given):
    """On Hopper two programs share an SM."""
    sizes, options = (70, 70, 700, 16), {"decodes": True}
    trials.serve("cuda", heads, 25, 2, sizes, options=options, **given)


@pytest.mark.gpu
@pytest.mark.parametrize(("heads", "q_len"), [(16, 1), (128, 1), (40, 3)])
def test_one_graph_serves_mla(heads, q_len):
    sizes, given = (12, 12 * q_len, 6000, 64 if q_len == 1 else 5), {"mla": q_len, "v_dim": 512}
    assert trials.serve("cuda", Heads(heads, 1, 576), 200, 2, sizes, **given)["split"] > 50


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("heads", "hopper", "variant"),
    [
        (Heads(64, 32, 128), {}, {}),
        (Heads(32, 16, 256), {}, {}),
        (Heads(32, 32, 192), {}, {"v_dim": 128}),
        (Heads(64, 32, 128), {}, {"window": 3000, "softcap": 5.0}),
        (Heads(64, 32, 128), {"hopper": 0}, {}),
    ],
    ids=str,
)
def test_a_graph_goes_between_lists_and_a_queue(heads, hopper, variant):
    sizes, options = (6, 640, 4000, 16), {"workers": 12, **hopper}
    kinds = trials.serve("cuda", heads, 150, 2, sizes, options=options, **variant)
    assert kinds["split"] and kinds["queued"]
