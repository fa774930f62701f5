"""The one expander."""

from sweeper.plan.axes import expand, size


def test_the_last_key_changes_fastest():
    axes = {"a": [1, 2], "b": "xy"}
    assert [(one["a"], one["b"]) for one in expand(axes)] == [
        (1, "x"),
        (1, "y"),
        (2, "x"),
        (2, "y"),
    ]
    assert size(axes) == 4


def test_paired_keys_change_together():
    combinations = expand({"q": [1, 2], "page": [8, 9], "kv": [3, 4]}, paired=["q", "kv"])
    assert [tuple(one.values()) for one in combinations] == [
        (1, 8, 3),
        (1, 9, 3),
        (2, 8, 4),
        (2, 9, 4),
    ]


def test_no_axes_are_one_combination():
    assert list(expand({})) == [{}]
