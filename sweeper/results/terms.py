"""The column `terms`: the sums of `sweeper step` that a row is a part of."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from sweeper.results.later_columns import later_column

Phase = Literal["decode", "prefill"]
Source = Literal["given", "first", "prompts", "prompts and outputs"]

ALLREDUCES = "all-reduces"


@dataclass(frozen=True, kw_only=True)
class Term:
    """A shape's part in one sum: the decode step of one batch, or the prefill of one prompt."""

    step_id: str  # equal for all the sums of one model, tp and setting
    setting: dict[str, Any]  # what was asked for, less the batch
    source: Source  # of the lengths
    phase: Phase
    batch: int | None = None  # in a decode
    sample: int = 0
    samples: int = 1
    part: str = ""  # a layer group, or ALLREDUCES
    calls: int = 0  # in one step
    steps: int = 1  # a prompt's equal chunks have equal all-reduces
    # The number of shapes of each part of the sum, so that a missing row can be noticed.
    shapes: dict[str, int] = field(default_factory=dict)


def encode(terms: Iterable[Term]) -> str:
    return json.dumps([vars(term) for term in terms])


def terms_of(row: Mapping[str, Any]) -> list[Term]:
    """Empty in the rows of other sweeps, whose scenario may have a column of this name."""
    if not (text := later_column(row, "terms")):
        return []
    try:
        return _TERMS.validate_json(text)
    except ValidationError:
        return []


_TERMS = TypeAdapter(list[Term], config={"defer_build": True})
