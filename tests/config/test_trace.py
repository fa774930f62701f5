import hashlib
import json

import pytest

from sweeper import ConfigError
from sweeper.config.trace import first_requests, sample
from sweeper.config.trace.columns import Wanted
from sweeper.config.trace.lines import MAX_BLANK_LINES, MAX_LINE


@pytest.fixture
def read(tmp_path):
    def read(text, count=3, column=None, encoding="utf-8"):
        (tmp_path / "trace").write_bytes(text.encode(encoding))
        return first_requests(tmp_path / "trace", Wanted(column), count)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "TIMESTAMP,ContextTokens,GeneratedTokens\n0:01,374,44\n0:02,4096,9\n0:03,91,5\n0:04,7,1\n",
        "num_prefill_tokens;pd_ratio\n374;1,5\n4096;2,5\n91;0,5",
        'Monday, all day\n2025\n\nid\t Context Tokens \n1\t"374"\n\t\n2\t4k\n3\t91.0\n',
        'sep=;\n"CONTEXTTOKENS"\n374\n4096\n91\n',
        'prompt,input_length\n"one\n\n# two, 5",374\nb,4096\nprompt,input_length\nc,91\n',
        '{"input_length": 374, "ids": [1]}\n\n{"Input_Length": "4096"}\n{"input_length": 91}\n',
        'A title\n{"input_length": 374}\n{"input_length": 4096}\n{"input_length": 91}\n',
        "374\n\n4096\n91\n",
        "# lengths\n374\n4k\n91\n",
        "Request lengths\n374\n4096\n91\n",
        "374, 4096, 91, 12",
        "[374, 4096, 91]",
        "[\n 374,\n 4096,\n 91\n]\n",
    ],
)
def test_forms(read, text):
    for encoding, end in (("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")):
        assert read(text.replace("\n", end), encoding=encoding).prompts.tolist() == [374, 4096, 91]


def test_the_column_is_named_and_can_be_chosen(read):
    text = "ContextTokens,GeneratedTokens\n374,44\n"
    assert read(text, 1).description.endswith(": ContextTokens")
    assert read(text, 1, "generatedtokens").prompts.tolist() == [44]
    assert read('{"a": 1, "size": 5}', 1, "Size").prompts.tolist() == [5]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("A title\nwhen;size\n1;2\n", "'when', 'size': choose with trace_column="),
        ('{"when": 1, "size": 2}', "'when', 'size': choose with trace_column="),
        ("size\n1\n2\n3\n", "'size': choose with trace_column="),
        ("Generated tokens\n1\n2\n3\n", "trace_column="),
        ("ContextTokens,input_length\n1,2\n", "both ContextTokens and input_length"),
        ("input_length,input_length\n1,2\n", "rename one"),
        ("input_length\n5\n\n0\n7\n", "line 4: the length of request 1 must be at least 1"),
        ("5\n-1\n7\n", "line 2: the length of request 1 must be at least 1"),
        ("a,input_length\n1,\n", "line 2: the length of request 0 must be a whole number"),
        ("a;input_length\n1;4.000\n", "thousands separator"),
        ("input_length\n1,024\n", "line 2 has 2 fields"),
        ("a,input_length,b\n1,20,3\n1,2", "line 3 has 2 fields"),
        ("374,44\n396,109\n", "line 1: '374,44' is more than one number"),
        ("1,500", "thousands separator"),
        ('{"input_length": 1}\n{"other": 2}', "line 2 has no input_length"),
        ('{"input_length": 1}\n{"input_len', "line 2, column 2: not valid JSON"),
        ('{"input_length": 1, "input_length": 2}', "given twice"),
        ('{"input_length": true}', "must be a whole number"),
        ('[\n{"input_length": 1}\n]', "one JSON object a line"),
        ("1\n2\n", "holds 2 requests, and batch=3"),
        ("\n", "no requests"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:01\nsize 9\n", "Git LFS pointer"),
        ('{"completed": 3, "total_input_tokens": 9}', "--save-detailed"),
        ('{"input_lens": [1, 2], "output_lens": [1]}', "equally long lists"),
        ('{\n"input_length": 1\n}\n{\n"input_length": 2\n}', "one JSON object a line"),
        ("PAR1\0\0", "not UTF-8 text"),
        pytest.param('{"a":' + "[" * 100_000, "nested", id="deep"),
        pytest.param("1" * (MAX_LINE + 1), "line 1 is over the limit", id="long line"),
        pytest.param("\n" * (MAX_BLANK_LINES + 1), "blank lines", id="blank"),
    ],
)
def test_refusals(read, text, said):
    with pytest.raises(ConfigError, match=said):
        read(text)


def test_a_column_that_is_not_there_is_refused(read):
    with pytest.raises(ConfigError, match=r"no column 'size'\. It has 'a', 'input_length'"):
        read("a,input_length\n1,2\n", 1, "size")
    with pytest.raises(ConfigError, match="no header"):
        read("1\n2\n", 1, "size")


@pytest.mark.parametrize(
    ("header", "row"), [("a,input_length\n", "1,7\n"), ("", '{"input_length": 7}\n'), ("", "7\n")]
)
def test_only_the_start_is_read(tmp_path, header, row):
    path = tmp_path / "trace"
    path.write_bytes((header + row * 20_000).encode() + b"\xff")
    assert first_requests(path, Wanted(), 64).prompts.tolist() == [7] * 64
    with pytest.raises(ConfigError, match="UTF-8"):
        first_requests(path, Wanted(), 20_001)


BURSTGPT = """Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type
1,ChatGPT,374,20,394,API log
2,GPT-4,0,0,0,API log
3,GPT-4,4096,7,4103,API log
4,GPT-4,55,0,55,API log
5,ChatGPT,91,4,95,Conversation log
"""
RESULT = {"completed": 3, "input_lens": [374, 8, 4096, 55, 91], "output_lens": [20, 0, 7, 0, 4]}
APPENDED = [{key: RESULT[key][part] for key in [*RESULT][1:]} for part in (slice(2), slice(2, 5))]


@pytest.mark.parametrize(
    "text",
    [
        BURSTGPT,
        json.dumps(RESULT),
        json.dumps(RESULT, indent=2),
        "\n".join(map(json.dumps, APPENDED)),
        pytest.param(json.dumps(RESULT | {"texts": ["a" * MAX_LINE]}), id="long result"),
    ],
)
def test_failed_requests_are_left_out_and_counted(read, tmp_path, text):
    first, whole = read(text), sample(tmp_path / "trace", Wanted(), 1, 0)
    assert first.prompts.tolist() == [374, 4096, 91] and {*whole.prompts} == {374, 4096, 91}
    assert all("(2 failed requests left out)" in one.description for one in (first, whole))
    assert whole.contexts.max() == 4096 + 7


def test_elsewhere_a_request_with_no_output_has_not_failed(read):
    trace = read("ContextTokens,GeneratedTokens\n5,0\n0,0\n6,n/a\n7,1\n")
    assert trace.prompts.tolist() == [5, 6, 7] and "1 failed request " in trace.description


def test_the_names_that_were_released_come_first(read):
    assert read("Request tokens,input_length\n1,2\n", 1).prompts.tolist() == [2]


def test_dots_reach_nested_keys(read, tmp_path):
    text = '{"Response": {"usage": {"prompt_tokens": 5, "completion_tokens": 1}}}\n' * 3
    assert read(text, column="response.usage.prompt_tokens").prompts.tolist() == [5] * 3
    assert {*sample(tmp_path / "trace", Wanted("response.usage.prompt_tokens"), 1, 0).contexts} == {
        6
    }
    with pytest.raises(ConfigError, match=r"It has 'response\.usage\.prompt_tokens'"):
        read(text)
    assert read('{"a.b": 7}', 1, "a.b").prompts.tolist() == [7]


def test_token_ids_are_not_taken_for_lengths(read):
    with pytest.raises(ConfigError, match="must be a whole number"):
        read('{"input_ids": [5, 6, 7]}', column="input_ids")


def test_the_hash_is_of_the_whole_file(read):
    text = "5\n6\n7\n8\n"
    assert read(text, 1).digest == hashlib.sha256(text.encode()).hexdigest()[:16]
