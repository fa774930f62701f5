"""Whether a comparison passes, and the sentences that say so."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.changes import FAILING, Change, ChangeKind
from sweeper.reporting.document import Remark, Tone
from sweeper.results.schema import FAILED

# In the order in which they are listed.
VERDICTS: dict[ChangeKind, tuple[str, Tone]] = {
    "broken": ("no longer ok", "bad"),
    "slower": ("slower", "bad"),
    "faster": ("faster", "good"),
    "fixed": ("now ok", "good"),
    "noisy": ("too noisy to tell", "warn"),
    "timed differently": ("timed differently", "warn"),
    "same": ("same", ""),
    "checked": ("still ok", ""),
    "only in base": ("only in base", "faint"),
    "only in new": ("only in new", "faint"),
    "other variant": ("not the fastest variant", "faint"),
    "not ok": ("ok in neither", "faint"),
}


@dataclass(frozen=True)
class Gate:
    base: str
    new: str
    changes: Sequence[Change]
    threshold: float
    strict: bool
    failures: Sequence[str]  # of NEW as a whole
    notices: Sequence[str]

    @cached_property
    def failed_rows(self) -> int:
        """Those of NEW that are no regression, as BASE lacks the point or has no time for it."""
        others = (change.new for change in self.changes if change.verdict != "broken")
        return sum(bool(row and row["status"] in FAILED) for row in others)

    @cached_property
    def counts(self) -> Counter[ChangeKind]:
        return Counter(change.verdict for change in self.changes)

    @property
    def has_regression(self) -> bool:
        return any(self.counts[verdict] for verdict in FAILING)

    @property
    def passed(self) -> bool:
        is_incomplete = self.strict and bool(self.failed_rows or self.counts["only in base"])
        return not (self.failures or self.has_regression or is_incomplete)

    def remarks(self) -> list[Remark]:
        """The first says most."""
        return [*(Remark(text, "bad") for text in self.failures), self._outcome(), *self.unjudged()]

    def unjudged(self) -> list[Remark]:
        """What only `--strict` fails on, and the points that have nothing to be held against."""
        lacking, added = self.counts["only in base"], self.counts["only in new"]
        failing = [f"{fmt.counted(self.failed_rows, 'failed row')} of NEW"] * bool(self.failed_rows)
        failing += [f"{fmt.counted(lacking, 'point')} of BASE that NEW lacks"] * bool(lacking)
        advice = " --ignore-options matches a backend whose options have changed."
        advice *= bool(lacking and added)
        if self.strict and failing:
            return [Remark(f"--strict fails on {', and '.join(failing)}.{advice}", "bad")]
        fresh = sum(c.verdict == "only in new" and c.row["status"] == "ok" for c in self.changes)
        points = failing + [f"{fmt.counted(fresh, 'ok point')} that BASE lacks"] * bool(fresh)
        strict = " --strict fails on a failed row, and on a point that NEW lacks." * bool(failing)
        text = f"Not judged: {', and '.join(points)}.{strict}{advice}"
        return [Remark(text, "warn")] * bool(points)

    def _outcome(self) -> Remark:
        counted, verdicts = tally(self.changes), set(self.counts)
        if self.has_regression:
            return Remark(f"Regression: {counted}.", "bad")
        if self.failed_rows or self.counts["only in base"]:
            if self.strict:
                return Remark(f"Failed: {counted}.", "bad")
            return Remark(f"Some failed or unmatched points were not judged: {counted}.", "warn")
        timed = {"same", "faster", "noisy", "timed differently"}
        if "checked" in verdicts and not verdicts & timed:
            return Remark(f"No point broke, and no times were compared: {counted}.", "good")
        if not verdicts & {"same", "faster"}:
            return Remark(f"Nothing can be said of the times: {counted}.", "warn")
        return Remark(f"No regression: {counted}.", "good")


def tally(changes: Sequence[Change]) -> str:
    counts = Counter(change.verdict for change in changes)
    return ", ".join(f"{counts[v]:,} {text}" for v, (text, _) in VERDICTS.items() if counts[v])
