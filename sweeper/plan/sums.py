"""Tells each case of a step which sums it is a part of. One case may serve many."""

from collections import Counter
from dataclasses import replace

from sweeper.plan.plan import Case
from sweeper.results.terms import Term, encode


class Sums:
    def __init__(self) -> None:
        self._sums: dict[tuple[object, ...], dict[str, Term]] = {}  # each one's terms by shape_id

    def add(self, term: Term, case: Case) -> None:
        if case.layer_group and case.layer_count:
            term = replace(term, part=case.layer_group, calls=case.layer_count)
        key = (term.step_id, term.phase, term.batch, term.sample)
        self._sums.setdefault(key, {})[case.shape_id] = term

    def marked(self, cases: list[Case]) -> list[Case]:
        by_shape: dict[str, list[Term]] = {}
        for terms in self._sums.values():
            shapes = dict(Counter(term.part for term in terms.values()))
            for shape_id, term in terms.items():
                by_shape.setdefault(shape_id, []).append(replace(term, shapes=shapes))
        return [
            replace(case, phase=own[0].phase, calls=own[0].calls, terms=encode(own))
            if (own := by_shape.get(case.shape_id))
            else case
            for case in cases
        ]
