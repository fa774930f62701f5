"""Block sizes and the like, for the kernels that work on tiles. Their defaults follow by rule."""

from collections.abc import Mapping
from typing import NamedTuple

from . import chips
from .cache import Cache
from .checks import require
from .hopper.prefill import BLOCK_M


class Config(NamedTuple):
    hopper: int  # 1 for the Hopper kernel wherever it serves, 0 for the portable one
    block_m: int  # rows of a tile
    block_n: int  # keys of a block
    stages: int  # blocks of keys in flight; the Hopper kernel counts those of K and of V apart
    warps: int  # of the portable kernel
    workers: int  # programs, each of which goes through a list of tasks
    shortest_split: int = 128  # keys; shorter parts cost more to merge than they save


_POWERS = (16, 32, 64, 128, 256)
_CHOICES: dict[str, range | tuple[int, ...]] = {
    "hopper": range(2),
    "block_m": _POWERS,
    "block_n": _POWERS,
    "stages": range(1, 13),
    "warps": (1, 2, 4, 8, 16),
    "workers": range(1, 1024),
    "shortest_split": range(1, 2**30),
}


def choose(cache: Cache, fits_hopper: bool, options: Mapping[str, int]) -> Config:
    """The rule's config with `options` in place. `fits_hopper` is false if the inputs do not."""
    for name, value in options.items():
        require(name in _CHOICES, f"{name} is no option; these are: {', '.join(_CHOICES)}")
        require(
            isinstance(value, int) and value in _CHOICES[name],
            f"{name} must be {_describe(_CHOICES[name])}, not {value!r}",
        )
    can = fits_hopper and chips.chip_of(cache.k.device).hopper
    require(can or not options.get("hopper"), "the Hopper kernel does not serve these inputs")
    if not options.get("hopper", can):
        return portable(cache)._replace(**options)
    config = _hopper(cache)._replace(**options)
    require(
        config.block_m == BLOCK_M.value
        and config.block_n in (64, 128)
        and config.stages >= 3
        and config.warps == 4,
        "the Hopper kernel takes a block_m of 128, a block_n of 64 or 128, 3 stages or more, and"
        " no other number of warps; hopper=0 chooses the portable one",
    )
    return config


def portable(cache: Cache) -> Config:
    chip = chips.chip_of(cache.k.device)
    roomy, width = chip.shared_bytes >= 200 << 10, max(cache.block_dim, cache.block_v_dim)
    rows = 128 if roomy or width <= 128 else 64
    warps = 8 if rows * width >= 128 * 128 else 4
    return Config(
        hopper=0,
        block_m=rows,
        block_n=64 if roomy else min(64, 4096 // width),
        stages=3 if roomy and width <= 128 else 2,
        warps=warps,
        workers=chip.processors * 8 // warps,  # as registers allow
    )


def _hopper(cache: Cache) -> Config:
    is_wide = cache.block_dim > 128
    is_short = cache.most_keys <= 256  # large blocks would be mostly masked
    return Config(
        hopper=1,
        block_m=BLOCK_M.value,
        block_n=64 if is_wide or is_short else 128,
        stages=4 if is_wide else 8 if is_short else 5,  # as shared memory allows
        warps=4,
        workers=chips.chip_of(cache.k.device).processors,
    )


def _describe(choices: range | tuple[int, ...]) -> str:
    if isinstance(choices, range):
        return f"a whole number from {choices[0]} to {choices[-1]}"
    return f"one of {', '.join(map(str, choices))}"
