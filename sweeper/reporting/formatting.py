"""How numbers, values and other people's text are written for a reader."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from sweeper.units import format_size

CLOCK = "timing.overlap"  # as a facet; no parameter's name has a dot
LAYERS = "model.layers"  # likewise

_TITLES = {"world_size": "ranks", "nnodes": "nodes"}
_TIME_UNITS = ((1e6, "s"), (1e3, "ms"))
_LENGTHS = ("context", "q_len", "seq_len")  # of a request, after the batch in a label
_SELF_EVIDENT = frozenset({"model", "dtype", "mode", "label"})


def plain(text: str) -> str:
    """One line, in which control characters are spelled out and so cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split()))


def first_line(text: str | None) -> str:
    return (text or "").strip().partition("\n")[0].strip()


def clip(text: str, width: int) -> str:
    """At most `width` characters. The end stays, as that is where names tend to differ."""
    if len(text) <= width:
        return text
    tail = (width - 2) // 3
    return f"{text[: width - 2 - tail]}..{text[len(text) - tail :]}"


def figure(value: float) -> str:
    """Three significant digits, and all those before the point."""
    if not value or not math.isfinite(value):
        return f"{value:g}"
    decimals = 2 - math.floor(math.log10(abs(float(f"{value:.3g}"))))
    return f"{value:,.{max(decimals, 0)}f}"


def ratio(value: float) -> str:
    return f"{value:.2f}x" if 0.1 <= value < 10 else f"{figure(value)}x"


def percent(value: float) -> str:
    if value < 0.01:
        return "<0.01%"
    return f"{value:.0f}%" if value >= 1 else f"{value:.1g}%"


def span(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"


def duration(microseconds: float, write: Callable[[float], str] = figure) -> str:
    scale, unit = next((one for one in _TIME_UNITS if microseconds >= one[0]), (1, "us"))
    return f"{write(microseconds / scale)} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str], most: int = 4, separator: str = ", ") -> str:
    names = list(items)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return separator.join(names[:most]) + more


def layers(group: str, count: int | None) -> str:
    return f"{count} {group}" if count else group


def title(column: str) -> str:
    """A column's name as it is typed on the command line."""
    if column == LAYERS:
        return "layers"
    return _TITLES.get(column, column.removesuffix("_bytes"))


def value(column: str, content: Any) -> str:
    if content is None:
        return "-"
    if isinstance(content, bool):
        return str(content).lower()
    if isinstance(content, tuple | list):
        return _vector(content)
    if isinstance(content, int) and column.endswith("_bytes"):
        return format_size(content)
    if isinstance(content, float) and len(str(content)) > 12:  # such as a scale
        return f"{content:.6g}"
    return str(content)


def setting(column: str, content: Any) -> str:
    """A column's value in a form that can stand in a sentence."""
    if column in _SELF_EVIDENT:
        return str(content)
    if column == CLOCK:
        return "calls back to back" if content else "calls kept apart"
    if column == LAYERS:
        return f"{content} layer{'s' * (not content.startswith('1 '))}"
    if column == "l2":
        return f"{content} L2"
    if column in _TITLES:
        return counted(content, _TITLES[column].removesuffix("s"))
    return f"{title(column)}={value(column, content)}"


def settings(pairs: Iterable[tuple[str, Any]]) -> str:
    return ", ".join(setting(column, content) for column, content in pairs if content is not None)


def label(facets: Mapping[str, Any], keys: Sequence[str]) -> str:
    """A shape by its `keys`, in few words that need no legend: `llama3_8b, 1 x 4096`."""
    length = next((key for key in _LENGTHS if facets.get(key)), "")
    size = ("batch", length) if length and facets.get("batch") else ()
    sized = f"{facets['batch']} x {facets[length]}" if size else ""
    words = (
        sized if k in size else setting(k, facets[k]) for k in keys if facets.get(k) is not None
    )
    return ", ".join(dict.fromkeys(words))


def _vector(items: Sequence[Any]) -> str:
    if len(items) <= 4:
        return f"[{','.join(map(str, items))}]"
    total = f" sum {sum(items)}" if all(isinstance(item, int) for item in items) else ""
    return f"[{items[0]},..,{items[-1]}]{total}"
