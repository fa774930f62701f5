"""No value that a plan or a backend can give may cost a run its table."""

from sweeper.results.schema import to_table


def test_odd_values_still_make_a_table():
    table = to_table([{"bytes": 2**70, "label": "caf\udce9"}, {"bytes": 8, "label": None}])
    assert table["bytes"].to_pylist() == [None, 8]
    assert table["label"].to_pylist() == ["caf?", None]
