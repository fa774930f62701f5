"""What is said, and what is saved, of a wrong output."""

import pytest
import torch

from sweeper import Expected
from sweeper.worker import evidence
from sweeper.worker.check import judge
from sweeper.worker.failure import PointFailed

PLACES = {"token": torch.arange(128)[:, None], "head": torch.arange(8)}


@pytest.mark.parametrize(
    ("index", "pattern"),
    [
        ((slice(64, None),), "512 of 1,024 rows are off: all tokens from 64"),
        ((slice(None), 5), "128 of 1,024 rows are off: head 5 only"),
        ((slice(16, 32), slice(0, 2)), "32 of 1,024 rows are off: tokens 16 to 31; heads 0 to 1"),
        ((slice(15, None, 16),), "64 of 1,024 rows are off: tokens 15 to 127 in steps of 16"),
        ((), "all 1,024 rows are off"),
    ],
)
def test_the_pattern_of_the_wrong_rows(index, pattern):
    right = torch.ones(128, 8, 4)
    output = right.clone()
    output[index] = 0
    with pytest.raises(PointFailed) as failed:
        judge(output, [Expected(right, coordinates=PLACES)], torch.float32, None)
    assert failed.value.failure.reason.splitlines()[-1] == pattern


def test_a_row_that_should_be_zero_may_hold_rounding_but_no_more():
    right = torch.ones(4, 16)
    right[0] = 0
    output = right.clone()
    output[0] = 1e-6
    assert judge(output, [Expected(right)], torch.float32, None).rel_error < 1e-5
    output[0] = 0.1
    with pytest.raises(PointFailed, match="row 0 only"):
        judge(output, [Expected(right)], torch.float32, None)


def test_saved_tensors_keep_within_the_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(evidence, "FILE_LIMIT", 1000)
    monkeypatch.setattr(evidence, "FOLDER_LIMIT", 1000)
    small, large = torch.ones(10), torch.ones(1000)
    given = ({"q": small, "k": large}, [small], [Expected(small)])
    assert "without inputs.k" in evidence.save(tmp_path / "a.pt", *given)
    saved = torch.load(tmp_path / "a.pt")
    assert (list(saved["inputs"]), saved["left_out"]) == (["q"], ["inputs.k"])
    assert evidence.save(tmp_path / "b.pt", *given).startswith("not saved")
    assert not (tmp_path / "b.pt").exists()
