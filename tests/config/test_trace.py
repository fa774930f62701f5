import pytest

from sweeper import ConfigError
from sweeper.config.trace import MAX_BLANK_LINES, MAX_LINE, read_trace


@pytest.fixture
def read(tmp_path):
    def read(text, count=3, column=None, encoding="utf-8"):
        (tmp_path / "trace").write_bytes(text.encode(encoding))
        return read_trace(tmp_path / "trace", count, column)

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
        assert read(text.replace("\n", end), encoding=encoding).lengths == [374, 4096, 91]


def test_the_column_is_named_and_can_be_chosen(read):
    text = "ContextTokens,GeneratedTokens\n374,44\n"
    assert read(text, 1).column == "ContextTokens"
    assert read(text, 1, "generatedtokens").lengths == [44]
    assert read('{"a": 1, "size": 5}', 1, "Size").lengths == [5]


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
    assert read_trace(path, 64, None).lengths == [7] * 64
    with pytest.raises(ConfigError, match="UTF-8"):
        read_trace(path, 20_001, None)
