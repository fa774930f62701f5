"""Block sizes and the like. Their defaults follow by rule."""

from collections.abc import Mapping
from typing import NamedTuple

import triton

from . import chips, group
from .cache import Cache
from .checks import require
from .hopper import decode as hopper_decode
from .hopper import mla as hopper_mla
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
_LARGEST_BLOCK = 32 << 10  # bytes of K in a Hopper decode, which are 64 registers a thread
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
    config = _hopper(layer)._replace(**options)
    require(
        config.block_m == hopper_prefill.BLOCK_M.value
        and config.block_n in (64, 128)
        and config.stages >= 3
        and config.warps == 4,
        "the Hopper kernel takes a block_m of 128, a block_n of 64 or 128, 3 stages or more, and"
        " no other number of warps; hopper=0 chooses the portable one",
    )
    require(
        config.stages % 2 == 0 or not hopper_prefill.has_tail(layer.cache),
        "where K is wider than V, the Hopper kernel takes an even number of stages",
    )
    return config


def for_decode(layer: Layer, options: Mapping[str, int]) -> Config:
    """The same for the decode kernels."""
    if layer.qv is not None:
        _check(options, _CHOICES | {"block_m": (4, 8, 16, 32, 64)})
        if options.get("hopper", _can_use_hopper(layer, hopper_mla.serves(layer), options)):
            return _hopper_mla(layer, options)
    most_rows = group.PRODUCT_ROWS.value * (1 if layer.qv is None else 2)  # MLA's groups are large
    _check(options, _CHOICES | {"block_m": tuple(n for n in (4, 8, 16, 32) if n <= most_rows)})
    rows = options.get("block_m", min(max(4, triton.next_power_of_2(layer.group)), most_rows))
    can = _can_use_hopper(layer, hopper_decode.serves(layer), options)
    if not options.get("hopper", can and not _are_tiny(layer, rows)):
        return portable_decode(layer, rows)._replace(**options)
    config = _hopper_decode(layer, rows)._replace(**options)
    largest = _LARGEST_BLOCK // _key_bytes(layer.cache)
    require(
        64 <= config.block_n <= largest and config.stages >= 2 and config.warps == 4,
        f"the Hopper decode kernel takes a block_n of 64 to {largest}, 2 stages or more, and no"
        " other number of warps; hopper=0 chooses the portable one",
    )
    return config


def is_paired(layer: Layer, config: Config) -> bool:
    """Whether two programs of the Hopper decode kernel are to share an SM."""
    cache = layer.cache
    programs = config.workers * group.columns(cache.heads, layer.group, config.block_m)
    is_small = cache.block_dim <= 128 and config.block_n * _key_bytes(cache) <= 16384
    return is_small and programs > chips.chip_of(layer.q.device).processors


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
        block = 64 if chip.shared_bytes >= 128 << 10 and rows <= 32 else 32
        warps = 256 // chip.warp_size
    programs = chip.processors * (16 if _are_tiny(layer, rows) else 8) // warps
    workers = _in_a_column(layer, rows, programs)
    return Config(hopper=0, block_m=rows, block_n=block, stages=3, warps=warps, workers=workers)


def _hopper_decode(layer: Layer, rows: int) -> Config:
    cache, processors = layer.cache, chips.chip_of(layer.q.device).processors
    block, stages = _LARGEST_BLOCK // _key_bytes(cache), _DECODE_BYTES // _LARGEST_BLOCK
    # On many short requests of narrow keys arithmetic is the limit, so two programs share an SM.
    is_short = layer.most_keys <= 1024 and (cache.is_fp8 or layer.is_local)
    pairs = is_short and _key_bytes(cache) == 128 and _tasks(layer, rows) > processors
    if pairs:
        block, stages = (64, 6) if cache.is_fp8 else (128, 4)
    elif cache.is_fp8:
        block, stages = (block, 4) if layer.most_keys > 4096 else (block // 2, 6)
    return Config(
        hopper=1,
        block_m=rows,
        block_n=min(block, max(64, triton.next_power_of_2(layer.most_keys))),
        stages=stages,
        warps=4,
        workers=_in_a_column(layer, rows, 2 * processors if pairs else processors),
    )


def _hopper_mla(layer: Layer, options: Mapping[str, int]) -> Config:
    rows, block = hopper_mla.BLOCK_M.value, hopper_mla.BLOCK_N.value
    config = Config(
        hopper=1,
        block_m=rows,
        block_n=block,
        stages=hopper_mla.STAGES.value,
        warps=4,
        workers=_in_a_column(layer, rows, chips.chip_of(layer.q.device).processors),
        shortest_split=block if layer.group < rows else 2 * block,  # full tiles are slow to merge
    )
    for name in "block_m", "block_n", "stages", "warps":
        fixed = getattr(config, name)
        require(
            options.get(name, fixed) == fixed,
            f"the Hopper MLA kernel takes a {name} of {fixed} only; hopper=0 chooses the portable"
            " one",
        )
    return config._replace(**options)


def _hopper(layer: Layer) -> Config:
    cache = layer.cache
    is_wide = cache.block_v_dim > 128
    # Large blocks would be mostly masked. Under a window, both of its ends are.
    is_short = layer.most_keys <= (1024 if layer.is_local and cache.block_dim == 128 else 256)
    stages = 4 if is_wide else 8 if is_short or cache.block_dim == 64 else 5  # as memory allows
    return Config(
        hopper=1,
        block_m=hopper_prefill.BLOCK_M.value,
        block_n=64 if is_wide or is_short else 128,
        stages=stages // 2 * 2 if hopper_prefill.has_tail(cache) else stages,
        warps=4,
        workers=chips.chip_of(cache.k.device).processors,
    )


def _key_bytes(cache: Cache) -> int:
    return cache.block_dim * cache.k.element_size()


def _are_tiny(layer: Layer, rows: int) -> bool:
    """Many tiny requests are all latency, which more programs hide better than a pipeline does."""
    cache = layer.cache
    is_small = cache.page_table is None and cache.most_keys <= 64 and cache.block_dim <= 128
    return is_small and _tasks(layer, rows) > chips.chip_of(layer.q.device).processors


def _tasks(layer: Layer, rows: int) -> int:
    """Of a decode whose requests all stay whole."""
    return group.columns(layer.cache.heads, layer.group, rows) * layer.cache.requests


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
