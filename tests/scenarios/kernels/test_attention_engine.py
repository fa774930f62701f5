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


def test_every_layer_finds_the_queue_full(run):
    assert run(trials.queued_twice)


def test_a_step_compiles_as_one_graph(run):
    heads = Heads(2, 1, 64, torch.float16)
    assert run(trials.serve, heads, 5, 2, SMALL, "compile", FINE)["split"]


@pytest.mark.parametrize("decodes", [False, True])
def test_the_ops_pass_opcheck(run, decodes):
    passed = run(trials.opcheck, decodes)
    assert passed == ["update_schedule", "append_and_attend", "paged_attention"]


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
    ("heads", "variant"),
    [(Heads(64, 32, 128), {}), (Heads(32, 16, 256), {}), (Heads(64, 32, 128), {"softcap": 5.0})],
    ids=str,
)
def test_a_graph_goes_between_lists_and_a_queue(heads, variant):
    sizes, options = (6, 640, 4000, 16), {"workers": 12}
    kinds = trials.serve("cuda", heads, 150, 2, sizes, options=options, **variant)
    assert kinds["split"] and kinds["queued"]
