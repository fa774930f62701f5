"""The one expander. Config groups, settings, parameters and backends' options are all axes."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Axes = Mapping[str, Sequence[Any]]  # the values of each key


def size(axes: Axes) -> int:
    return math.prod(map(len, axes.values()))


def expand(axes: Axes, paired: Sequence[str] = ()) -> Iterator[dict[str, Any]]:
    """Every combination of values, the last key changing fastest.

    The `paired` keys count as one axis, in the first one's place: their values change together.
    """
    keys = [key for key in axes if key not in paired[1:]]
    for places in itertools.product(*(range(len(axes[key])) for key in keys)):
        place = dict(zip(keys, places, strict=True))
        yield {key: axes[key][place[paired[0] if key in paired else key]] for key in axes}
