"""One look for each backend, the same throughout a report."""

from collections.abc import Iterable
from dataclasses import dataclass

from sweeper.report.analysis.cases import Section

# Okabe and Ito's colours less the yellow, then some of Paul Tol's: both suit colour-blind readers.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")
_COLOURS_BEYOND = ("#882255", "#999933", "#332288", "#888888")
_MARKERS = "osD^vPX<>"


@dataclass(frozen=True)
class Style:
    label: str
    colour: str
    marker: str = "s"
    hollow: bool = False  # it cannot win


def palette(sections: Iterable[Section]) -> dict[str, Style]:
    kinds = {name: kind for section in sections for name, kind in section.kinds.items()}
    colours = _COLOURS + _COLOURS_BEYOND
    styles = {}
    for index, (name, kind) in enumerate(kinds.items()):
        hollow = kind in ("bound", "approximate")
        label = f"{name} ({kind})" if hollow else name
        styles[name] = Style(
            label, colours[index % len(colours)], _MARKERS[index % len(_MARKERS)], hollow
        )
    return styles
