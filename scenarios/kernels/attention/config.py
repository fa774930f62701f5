"""Block sizes and the like. Their defaults follow by rule."""

from collections.abc import Mapping
from typing import NamedTuple

import triton

from . import chips, group
from .cache import Cache
from .checks import require
from .hopper import decode as hopper_decode
from .hopper import prefill as hopper_prefill
from .layer import Layer


class Config(NamedTuple):
    hopper: int  # 1 for the Hopper kernel wherever it serves, 0 for the portable one
    block_m: int  # rows of a tile; in decode, the query heads of a program
    block_n: int  # keys of a block
    stages: int  # blocks of keys in flight; the Hopper kernels count those of K and of V apart
    warps: int  # of the portable kernel
    workers: int  # programs, each with a list of tasks; in decode, those of a column
    shortest_split: int = 128  # keys; shorter parts cost more to merge than they save


_DECODE_BYTES = 96 << 10  # enough in flight to saturate memory; more only lengthens its queues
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


def for_tiles(layer: Layer, options: Mapping[str, int]) -> Config:
    """The rule's config, with `options` in place."""
    _check(options, _CHOICES)
    if not options.get("hopper", _can_use_hopper(layer, hopper_prefill.serves(layer), options)):
        return portable(layer.cache)._replace(**options)
    config = _hopper(layer.cache)._replace(**options)
    require(
        config.block_m == hopper_prefill.BLOCK_M.value
        and config.block_n in (64, 128)
        and config.stages >= 3
        and config.warps == 4,
        "the Hopper kernel takes a block_m of 128, a block_n of 64 or 128, 3 stages or more, and"
        " no other number of warps; hopper=0 chooses the portable one",
    )
    return config


def for_decode(layer: Layer, options: Mapping[str, int]) -> Config:
    """The same for the decode kernels."""
    most_rows = group.PRODUCT_ROWS.value * (1 if layer.qv is None else 2)  # MLA's groups are large
    _check(options, _CHOICES | {"block_m": tuple(n for n in (4, 8, 16, 32) if n <= most_rows)})
    rows = options.get("block_m", min(max(4, triton.next_power_of_2(layer.group)), most_rows))
    can = _can_use_hopper(layer, hopper_decode.serves(layer), options)
    if not options.get("hopper", can and not _are_tiny(layer, rows)):
        return portable_decode(layer, rows)._replace(**options)
    cache = layer.cache
    largest = 16384 // cache.block_dim  # a block of K is 64 registers a thread
    config = Config(
        hopper=1,
        block_m=rows,
        block_n=min(largest, max(64, triton.next_power_of_2(cache.most_keys))),
        stages=_DECODE_BYTES // (largest * cache.block_dim * cache.k.element_size()),
        warps=4,
        workers=_in_a_column(layer, rows, chips.chip_of(cache.k.device).processors),
    )._replace(**options)
    require(
        64 <= config.block_n <= largest and config.stages >= 2 and config.warps == 4,
        f"the Hopper decode kernel takes a block_n of 64 to {largest}, 2 stages or more, and no"
        " other number of warps; hopper=0 chooses the portable one",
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


def portable_decode(layer: Layer, rows: int) -> Config:
    chip = chips.chip_of(layer.q.device)
    width = max(layer.cache.block_dim, layer.cache.block_v_dim)
    if width <= 256:
        block, warps = min(64, 4096 // width), 4
    else:  # a latent, whose accumulator needs the registers of 256 threads
        block, warps = 64 if chip.shared_bytes >= 128 << 10 else 32, 256 // chip.warp_size
    programs = chip.processors * (16 if _are_tiny(layer, rows) else 8) // warps
    workers = _in_a_column(layer, rows, programs)
    return Config(hopper=0, block_m=rows, block_n=block, stages=3, warps=warps, workers=workers)


def _hopper(cache: Cache) -> Config:
    is_wide = cache.block_dim > 128
    is_short = cache.most_keys <= 256  # large blocks would be mostly masked
    return Config(
        hopper=1,
        block_m=hopper_prefill.BLOCK_M.value,
        block_n=64 if is_wide or is_short else 128,
        stages=4 if is_wide else 8 if is_short or cache.block_dim == 64 else 5,  # as memory allows
        warps=4,
        workers=chips.chip_of(cache.k.device).processors,
    )


def _are_tiny(layer: Layer, rows: int) -> bool:
    """Many tiny requests are all latency, which more programs hide better than a pipeline does."""
    cache = layer.cache
    tasks = group.columns(cache.heads, layer.group, rows) * cache.requests
    is_small = cache.page_table is None and cache.most_keys <= 64 and cache.block_dim <= 128
    return is_small and tasks > chips.chip_of(layer.q.device).processors


def _in_a_column(layer: Layer, rows: int, programs: int) -> int:
    workers = programs // group.columns(layer.cache.heads, layer.group, rows)
    return min(max(1, workers), _CHOICES["workers"][-1])


def _can_use_hopper(layer: Layer, is_served: bool, options: Mapping[str, int]) -> bool:
    can = is_served and chips.chip_of(layer.q.device).hopper
    require(can or not options.get("hopper"), "the Hopper kernel does not serve these inputs")
    return can


def _check(options: Mapping[str, int], choices: Mapping[str, range | tuple[int, ...]]) -> None:
    for name, value in options.items():
        require(name in choices, f"{name} is no option; these are: {', '.join(choices)}")
        require(
            isinstance(value, int) and value in choices[name],
            f"{name} must be {_describe(choices[name])}, not {value!r}",
        )


def _describe(choices: range | tuple[int, ...]) -> str:
    if isinstance(choices, range):
        return f"a whole number from {choices[0]} to {choices[-1]}"
    return f"one of {', '.join(map(str, choices))}"
