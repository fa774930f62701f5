"""Models of transformers give the same tokens with our kernels as with their own attention."""

import pytest
import torch

pytest.importorskip("triton")
pytest.importorskip("transformers")

from sweeper.scenarios.kernels import NotSupported
from tests.scenarios.kernels import attention_transformers_trials as trials

STATIC = {"cache_implementation": "static", "disable_compile": True}
ROW, KEY = torch.arange(12)[:, None], torch.arange(12)
CAUSAL = KEY <= ROW


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "lengths", "how"),
    [
        ("llama", [9], {}),
        ("llama", [9], STATIC),
        ("llama", [9, 3], {}),
        ("gemma2", [9, 3], STATIC),
        ("gpt_oss", [9], {}),
    ],
    ids=str,
)
def test_the_same_tokens_are_generated(run, kind, lengths, how):
    (tokens, logits), (right_tokens, right_logits) = run(trials.generated, kind, lengths, **how)
    assert tokens == right_tokens
    torch.testing.assert_close(logits, right_logits, atol=0.03, rtol=0)


@pytest.mark.parametrize(
    "masks",
    [
        pytest.param([CAUSAL & (KEY >= 4), CAUSAL & (KEY < 10)], id="padded at either end"),
        pytest.param([CAUSAL & (KEY // 5 == ROW // 5)], id="packed or chunked"),
        pytest.param([(CAUSAL & (KEY > ROW - 4) & (KEY >= 2))[3:]], id="window"),
        pytest.param([CAUSAL | (KEY < 3)], id="bidirectional prefix"),
    ],
)
def test_a_mask_means_what_it_means_to_sdpa(run, masks):
    out, right = run(trials.under_mask, torch.stack(masks)[:, None])
    torch.testing.assert_close(out, right, atol=3e-3, rtol=0)


@pytest.mark.parametrize(
    ("mask", "reason"),
    [(CAUSAL & (KEY != 4), "one unbroken run of keys"), (CAUSAL.half(), "must be boolean")],
)
def test_other_masks_are_declined(run, mask, reason):
    with pytest.raises(NotSupported, match=reason):
        run(trials.under_mask, mask[None, None])


def test_gradients_are_not_silently_dropped(run):
    with pytest.raises(NotSupported, match=r"under torch\.no_grad"):
        run(trials.with_gradients)
