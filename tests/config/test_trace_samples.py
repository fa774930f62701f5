"""Batches that are drawn from a whole trace."""

import json
import statistics
import tracemalloc

import numpy as np
import pytest

from sweeper import ConfigError
from sweeper.config import trace
from sweeper.config.trace import blocks, lines, reader
from sweeper.config.trace.columns import Wanted
from tests.planning import plan, request, write

HEADER = "ContextTokens,GeneratedTokens\n"
REQUESTS = [(1 + 37 * i % 1009, i % 13) for i in range(600)]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sample(tmp_path):
    def sample(text, samples=5, seed=0, encoding="utf-8", **wanted):
        write("trace", text, tmp_path, encoding)
        return trace.sample(tmp_path / "trace", Wanted(**wanted), samples, seed)

    return sample


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK", 200)
    monkeypatch.setattr(reader, "BLOCK", 64)


def table(requests, form="{},{}\n", header=HEADER):
    return header + "".join(form.format(*request) for request in requests)


def test_every_part_of_the_file_counts_alike(sample, small_blocks):
    drawn = sample(table((length, 1) for length in range(1, 1001)))
    shares = np.histogram(drawn.prompts, 10, (1, 1001))[0] / len(drawn.prompts)
    assert shares == pytest.approx([0.1] * 10, abs=0.006)


def test_a_server_holds_a_request_for_as_long_as_its_output(sample, small_blocks):
    drawn = sample(table([(100, 1)] * 300 + [(9000, 0)] * 100 + [(5000, 9)] * 100))
    contexts, counts = np.unique(drawn.contexts, return_counts=True)
    assert contexts.tolist() == [101, *range(5001, 5010)]
    assert counts / counts.sum() == pytest.approx([3 / 12, *[1 / 12] * 9], abs=0.006)
    assert (drawn.prompts == 100).mean() == pytest.approx(0.6, abs=0.01)


@pytest.mark.parametrize("seed", [0, 1, 2**53])
def test_few_samples_stand_for_equal_shares_of_the_traffic(sample, seed):
    drawn = sample(table((length, 1) for length in range(1, 1001)), seed=seed)
    assert drawn.batches(1, False) == [[pytest.approx(n, abs=25)] for n in range(100, 1000, 200)]
    means = [statistics.mean(batch) for batch in drawn.batches(64, False)]
    normal = statistics.NormalDist(500.5, 288.7 / 8)
    assert means == pytest.approx([normal.inv_cdf(n / 10) for n in range(1, 10, 2)], abs=6)


def test_a_seed_gives_the_same_batches_in_every_release(sample):
    text, released = table(REQUESTS), [[186, 659, 377], [777, 832, 302]]
    assert sample(text, 2).batches(3, True) == released
    assert sample(text, 2, seed=1).batches(3, True) != released


FORMS = {
    "semicolons": table(REQUESTS, '"{}"; {}.0\r\n\r\n', "Monday\nContextTokens;GeneratedTokens\n"),
    "prompts": table(REQUESTS, '"a\n1,2,3\n""b""",{},{}\n', f"prompt,{HEADER}"),
    "joined": table(REQUESTS[:99]) + table(REQUESTS[99:]),
    "comments": table(REQUESTS, "a,{},{}\n# b,5,5\n", f"id,{HEADER}"),
    "json": table(REQUESTS, '{{"Input_Length": {}, "output_length": {}, "a": [1]}}\n', ""),
    "quoted json": table(REQUESTS, '{{"input_length": "{}", "output_length": "{}"}}\n', ""),
    "result": json.dumps(dict(zip(("a_lens", "b_lens"), zip(*REQUESTS, strict=True), strict=True))),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_the_file_changes_nothing(sample, small_blocks, form):
    wanted = {"prompts": "a_lens", "outputs": "b_lens"} if form == "result" else {}
    plain, other = sample(table(REQUESTS)), sample(FORMS[form], encoding="utf-16", **wanted)
    assert "600 requests" in other.description
    assert (plain.prompts == other.prompts).all() and (plain.contexts == other.contexts).all()


@pytest.mark.parametrize(
    ("text", "column"),
    [
        (table(REQUESTS), None),
        (FORMS["semicolons"], None),
        (FORMS["json"], None),
        (table(REQUESTS, "{}\n", ""), None),
        (
            table(REQUESTS, '{{"u": {{"input_tokens": {}, "output_tokens": {}}}}}\n', ""),
            "u.input_tokens",
        ),
    ],
    ids=range(5),
)
def test_a_regular_file_is_read_in_blocks(sample, monkeypatch, text, column):
    block, sizes = blocks._block, []
    monkeypatch.setattr(blocks, "_block", lambda *a: sizes.append(len(b := block(*a))) or b)
    sample(text, prompts=column)
    assert sum(sizes) >= len(REQUESTS) - 2


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("0,5", "must be at least 1"),
        ("-3,5", "must be at least 1"),
        ("007,5", "starts with a zero"),
        ("0x10,5", "whole number"),
        ("4.000,5", "thousands separator"),
        ("1,024,5", "has 3 fields"),
        ("5,", "in GeneratedTokens; trace_output_column=none"),
        ('{"input_length": 1.5, "output_length": 1}', "whole number"),
        ('{"input_length": true, "output_length": 1}', "whole number"),
        ('{"input_length": 1, "input_length": 2, "output_length": 1}', "given twice"),
        ('{"output_length": 1}', "has no input_length"),
        ('{"input_length": 1}', "in output_length"),
        ('{"input_length": 1, "outp', "not valid JSON"),
    ],
)
def test_a_fault_deep_in_the_file_is_refused_with_its_line(sample, small_blocks, row, said):
    text = FORMS["json"] if row[0] == "{" else table(REQUESTS[1:])
    with pytest.raises(ConfigError, match=f"line 601.*{said}"):
        sample(f"{text}{row}\n{text.splitlines()[-1]}\n")


def test_a_row_of_totals_is_not_taken_for_a_request(sample):
    with pytest.raises(ConfigError, match="the total of the others"):
        sample(table([*REQUESTS, map(sum, zip(*REQUESTS, strict=True))]))
    assert {*sample("128\n128\n256\n512\n").prompts} == {128, 256, 512}


def test_the_outputs_can_be_named_or_left_out(sample):
    text = "ContextTokens,GeneratedTokens,answer\n5,0,1\n"
    assert {*sample(text, outputs="Answer").contexts} == {6}
    assert sample(text, outputs="none").batches(2, True) == [[5, 5]] * 5
    assert not sample("5\n", outputs="none").has_outputs
    for wanted, said in ((None, "is 0 in every request"), ("size", "with trace_output_column=")):
        with pytest.raises(ConfigError, match=said):
            sample(text, outputs=wanted)
    with pytest.raises(ConfigError, match="holds no requests"):
        sample(HEADER)


def test_memory_does_not_grow_with_the_file(tmp_path):
    peaks = []
    for repeats in (1, 500, 5000):  # the first one imports
        write("trace", HEADER + table(REQUESTS, header="") * repeats, tmp_path)
        tracemalloc.start()
        trace.sample(tmp_path / "trace", Wanted(), 5, 0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_a_decode_gets_contexts_and_a_prefill_prompts(tmp_path):
    write("t.csv", table((100 * n, 50) for n in range(1, 40)), tmp_path)
    whole = plan("scenario=paged_decode,paged_prefill trace=t.csv trace_samples=3 batch=4")
    decodes, prefills = whole.cases[:3], whole.cases[3:]
    assert all(1 <= n % 100 <= 50 for case in decodes for n in case.params["kv_lens"])
    assert [[n % 100 for n in case.params["q_lens"]] for case in prefills] == [[0] * 4] * 3
    assert {(job.trace, len(job.trace_hash)) for job in whole.jobs} == {("t.csv", 16)}


def test_a_trace_without_outputs_is_noted(tmp_path):
    write("t.txt", "5\n6\n", tmp_path)
    notes = request("scenario=paged_decode trace=t.txt trace_samples=2").notes
    assert any("a context is only a prompt" in note for note in notes)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("trace_samples=3", "needs trace="),
        ("trace=t.txt trace_samples=0", "at least 1"),
        ("trace=t.txt trace_samples=2,3", "cannot be swept"),
        ("trace=t.txt trace_samples=1000 batch=64k", "use fewer batches"),
        ("trace=t.txt trace_samples=2", "t.txt: a length must be at most"),
    ],
)
def test_refusals(tmp_path, words, said):
    write("t.txt", f"5\n{2**31 if 'at most' in said else 6}\n", tmp_path)
    with pytest.raises(ConfigError, match=said):
        plan(f"scenario=paged_decode {words}")
