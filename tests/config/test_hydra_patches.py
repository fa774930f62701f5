"""Each change to Hydra, in a real sweep."""

import pytest


@pytest.mark.slow
def test_ranges_and_mappings_are_read_where_python_drops_asserts(project):
    env = {"PYTHONOPTIMIZE": "1"}
    finished = project.sweep("scenario=double", "rows=range(1,3)", "shapes=[{factor:2}]", env=env)
    assert list(zip(finished.rows.rows, finished.rows.status, strict=True)) == [
        (1, "ok"),
        (2, "ok"),
    ]
