"""What the rows leave out of their models."""

from collections import Counter
from collections.abc import Iterator, Sequence

from sweeper.reporting import formatting as fmt
from sweeper.reporting.document import Remark
from sweeper.reporting.records import Row
from sweeper.reporting.rows import grouped
from sweeper.results.later_columns import later_column

_MOST = 24


def of_rows(rows: Sequence[Row]) -> Iterator[Remark]:
    """A remark for each model and omission. It says so if only some of the model's rows have it."""
    said = [(str(text), row) for row in rows for text in later_column(row, "left_out") or ()]
    groups = grouped(said, lambda pair: (pair[1]["model"], pair[0]))
    totals = Counter(row["model"] for row in rows)
    for (model, text), pairs in list(groups.items())[:_MOST]:
        where = ""
        if len(pairs) < totals[model]:
            names = dict.fromkeys(later_column(row, "layer_group") or "plain" for _, row in pairs)
            where = f" in {len(pairs):,} of its {totals[model]:,} rows ({fmt.listed(names)})"
        yield Remark(f"Left out of {model or 'the model'}{where}: {text}.", "warn", is_whole=True)
    if len(groups) > _MOST:
        rest = fmt.counted(len(groups) - _MOST, "more omission")
        yield Remark(f"{rest}: see the left_out column.", "warn")
