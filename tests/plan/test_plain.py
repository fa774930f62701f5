"""A scenario may compute with numpy or torch."""

import pytest

from sweeper import ConfigError
from tests.planning import plan, write

SCENARIO = """\
from dataclasses import replace
import numpy as np, torch
from double import SCENARIO as DOUBLE
from sweeper import Param, Work

SCENARIO = replace(
    DOUBLE,
    params=DOUBLE.params | {{
        "tile": Param("count", "", default={tile}),
        "lens": Param("lengths", "", default={lens}),
        "total": Param("count", ""),
    }},
    resolve=lambda shape: {{"total": {total}}},
    work=lambda shape: Work({work}),
)
"""
PLAIN = {"tile": "8", "lens": "[1, 2]", "total": "3", "work": "bytes=64"}


@pytest.fixture
def scenario(project, monkeypatch):
    monkeypatch.chdir(project.cwd)

    def define(file, **code):
        write(file, SCENARIO.format(**PLAIN | code), project.cwd)
        text = f"defaults: [double, _self_]\nmodule: ./{file}:SCENARIO"
        write("conf/scenario/mine.yaml", text, project.cwd)
        return "scenario=mine"

    return define


def test_numpys_values_give_the_rows_and_ids_of_pythons(project, scenario):
    ids = list(plan(scenario("python.py")).points)
    columns = "{'on': np.True_, 'share': np.float32(0.5), 'dims': (np.int8(2), torch.tensor(3))}"
    work = f"bytes=np.prod([4, 16.0]), flops=np.prod([4, 16]), columns={columns}"
    code = {"tile": "np.int64(8)", "lens": "np.arange(1, 3)", "total": "np.sum(shape['lens'])"}
    (row,) = project.sweep(scenario("numeric.py", work=work, **code)).rows.itertuples()
    assert (row.status, [row.point_id]) == ("ok", ids)
    assert (row.bytes, row.flops, row.tile, row.total, row.on, row.share) == (64, 64, 8, 3, 1, 0.5)
    assert (list(row.lens), list(row.dims)) == ([1, 2], [2, 3])


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ({"work": "bytes=np.array([4, 16])"}, "Work: bytes must be a number"),
        ({"work": "flops=np.nan"}, "Work: flops must be a number"),
        ({"work": "columns={'kind': torch.float32}"}, "Work: columns: kind must be .* not dtype"),
        ({"total": "{3}"}, "resolve: total must be .* not set"),
        ({"tile": "range(3)"}, "mine: the default of tile must be"),
    ],
)
def test_a_value_that_no_table_holds_is_refused_by_its_name(scenario, code, problem):
    with pytest.raises(ConfigError, match=problem):
        plan(scenario("odd.py", **code))
