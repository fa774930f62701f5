"""A model from its Hugging Face config.json. No code of the model is run."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sweeper.config.hf_config import families, heads, pattern, unfamiliar
from sweeper.config.hf_config.block import Block, Unsettled, language_model
from sweeper.config.hf_config.variant import beyond_variants, read_variant
from sweeper.config.hub import find_config
from sweeper.config.json_object import parse_object
from sweeper.config.model import ATTENTION, LATENT, LayerGroup, Model, named
from sweeper.errors import ConfigError, brief
from sweeper.text import read_text

MAX_SIZE = 8 * 2**20
BESIDE_ATTENTION = {"hidden", "experts", "top_k"}

_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
_TOP_K = (
    *("num_experts_per_tok", "num_experts_per_token", "experts_per_token", "top_k_experts"),
    *("moe_top_k", "moe_topk", "moe_k"),
)
_OTHER_KINDS = (pattern.LINEAR, pattern.MAMBA, "conv", "recurrent", "cross")


def read_hf_config(source: str, given: Mapping[str, int], with_attention: bool = True) -> Model:
    """The model in a file, a folder or on the hub. The `given` fields replace the file's."""
    name, path = find_config(source)
    block = language_model(_parse(read_text(path, MAX_SIZE), source), source)
    block = block.changed(families.implied_keys(block.family) | block.keys)
    fields = dict(_further_fields(block)) | dict(given)
    if not with_attention:
        return Model(name, fields)
    layers, is_whole = pattern.read_layers(block)
    if families.WITHOUT_ATTENTION.fullmatch(block.family) or all(
        layer.type in _OTHER_KINDS for layer in layers
    ):
        raise ConfigError(f"{source} has no attention layers")

    groups, unsettled, passed_over = [], dict[str, str](), dict[str, None]()
    counts = Counter(map(repr, layers))
    for key, layer in {repr(layer): layer for layer in layers}.items():
        count = counts[key] if is_whole else None
        if layer.type in _OTHER_KINDS:
            groups.append(LayerGroup(kind=layer.type, count=count))
            continue
        own = block.changed(layer.keys)
        geometry, causes = _heads(own, given)
        groups.append(replace(_group(own, layer.type, geometry, given), count=count))
        causes |= {k: why for k, why in unfamiliar.unsettled(own, geometry) if k not in given}
        unsettled |= causes
        passed_over |= dict.fromkeys(unfamiliar.passed_over(own))
    if unsettled:
        reasons = "; ".join(dict.fromkeys(unsettled.values()))
        needed = " ".join(f"model.{field}=N" for field in heads.READERS if field in unsettled)
        raise ConfigError(f"{source} does not settle the geometry: {reasons}.\nGive {needed}")

    if unfamiliar.has_recurrent_keys(block) and not any(
        layer.type in _OTHER_KINDS or "hybrid" in layer.type for layer in layers
    ):
        groups = [replace(g, left_out=(*g.left_out, "its linear or Mamba parts")) for g in groups]
    shared, groups = _share_geometry(groups)
    return Model(name, shared | fields, named(groups), unfamiliar=tuple(map(brief, passed_over)))


def _parse(text: str, source: str) -> dict[str, Any]:
    after_title = re.search(r"^[ \t]*[{[]", text, re.M)
    start = after_title.start() if after_title else 0
    return parse_object(text[start:], source, line=text.count("\n", 0, start) + 1)


def _heads(block: Block, given: Mapping[str, int]) -> tuple[dict[str, int], dict[str, str]]:
    """The fields that are settled, and why each of the others is not."""
    geometry, unsettled = {}, {}
    for field, read in heads.READERS.items():
        try:
            geometry[field] = given[field] if field in given else read(block)
        except Unsettled as why:
            unsettled[field] = str(why)
    return geometry, unsettled


def _group(
    block: Block, layer_type: str, geometry: dict[str, int], given: Mapping[str, int]
) -> LayerGroup:
    """A `head_dim` that is given is V's too. With `kv_heads`, it takes the place of MLA."""
    left_out = list(beyond_variants(block, layer_type))
    if heads.is_latent(block) and given.keys() >= {"kv_heads", "head_dim"}:
        left_out.append("its latent attention (MLA), which the given heads replace")
        block = block.changed({LATENT: None, "v_head_dim": None})
    fields = ("v_head_dim", *(LATENT, "qk_rope_head_dim") * heads.is_latent(block))
    own = {field: size for field in fields if (size := block.positive(field))}
    if "v_head_dim" in given or ("head_dim" in given and not heads.is_latent(block)):
        own.pop("v_head_dim", None)
    if own.get("v_head_dim") == geometry.get("head_dim"):
        own.pop("v_head_dim", None)
    return LayerGroup(
        name="sparse" * (layer_type == pattern.SPARSE),
        geometry=geometry | own,
        variant=read_variant(block, layer_type, geometry.get("head_dim", 1)),
        left_out=tuple(left_out),
    )


def _share_geometry(groups: list[LayerGroup]) -> tuple[dict[str, int], list[LayerGroup]]:
    """The model's geometry is its first attention layer's. A group keeps what differs from it."""
    first, *others = (group.geometry for group in groups if group.kind == ATTENTION)
    shared = {key: size for key, size in first.items() if all(key in one for one in others)}
    return shared, [
        replace(group, geometry={k: n for k, n in group.geometry.items() if shared.get(k) != n})
        for group in groups
    ]


def _further_fields(block: Block) -> Iterator[tuple[str, int]]:
    """Few scenarios use these, and those ask for one that is missing."""
    with suppress(Unsettled):
        yield "hidden", heads.hidden(block)
    block = block.changed(block.inner("ffn_config").keys)  # DBRX
    if (experts := block.positive(*_EXPERTS)) and experts > 1:
        yield "experts", experts
        if top_k := block.positive(*_TOP_K):
            yield "top_k", top_k
