"""Each backend's colour, which follows from its name alone, and its marker."""

import colorsys
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import cycle
from typing import Any

import yaml

_MARKERS = "osD^vPX<>"


@dataclass(frozen=True)
class Style:
    label: str
    colour: str
    marker: str = "s"
    hollow: bool = False  # it cannot win

    @property
    def marks(self) -> dict[str, Any]:
        """The arguments of `Axes.plot` for its points."""
        face = "none" if self.hollow else self.colour
        return {"color": self.colour, "marker": self.marker, "markerfacecolor": face}


Styles = Mapping[str, Style]


def palette(kinds: Mapping[str, str]) -> dict[str, Style]:
    """Markers go by the order of `kinds`, so they tell apart two colours that happen to be near."""
    styles = {}
    for (name, kind), marker in zip(kinds.items(), cycle(_MARKERS)):
        hollow = kind in ("bound", "approximate")
        label = f"{name} ({kind})" if hollow else name
        styles[name] = Style(label, _colour(name, kind == "bound"), marker, hollow)
    return styles


def _colour(name: str, is_bound: bool) -> str:
    stems = [stem for stem in _listed() if is_bound and name.startswith(f"{stem}_")]
    if listed := _listed().get(max(stems, key=len, default=name)):
        return listed
    hue, lightness, *_ = hashlib.sha256(name.encode(errors="replace")).digest()
    channels = colorsys.hls_to_rgb(hue / 256, 0.3 + 0.25 * lightness / 256, 0.75)
    dimming = min(1, 0.5 / colorsys.rgb_to_yiq(*channels)[0])  # or yellow would be lost on white
    return "#" + bytes(round(255 * dimming * channel) for channel in channels).hex()


@cache
def _listed() -> dict[str, str]:
    by_colour = yaml.safe_load((files("sweeper.conf") / "colours.yaml").read_text("utf-8"))
    return {name: colour for colour, names in by_colour.items() for name in names}
