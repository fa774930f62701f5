"""One decoding step of multi-head latent attention, absorbed: store the new tokens, then attend.

The projections into the latent space and out of it are matrix products, and lie outside.
"""

from dataclasses import replace
from typing import Any

from sweeper import ConfigError, Param, Scenario, Shape, Site, Work

from .attention import inputs, params
from .attention.cache_values import appended
from .attention.closed_form import MARKS
from .attention.input_sets import PAGED
from .attention.problems import MlaDecodeProblem
from .attention.reference import appending_reference
from .attention.variant import Variant
from .attention.work import paged_work


def absorbed(shape: Shape) -> Shape:
    """One KV head, as wide as the cache. The scale stays that of the model's own head_dim."""
    latent, scale = shape["kv_lora_rank"], Variant.of(shape).scale
    sizes = {"head_dim": latent + shape["qk_rope_head_dim"], "v_head_dim": latent}
    return replace(shape, params={**shape.params, "scale": scale}, kv_heads=1, **sizes)


def resolve(shape: Shape) -> dict[str, Any]:
    if (rotary := shape["qk_rope_head_dim"]) < MARKS:
        raise ConfigError(f"the check needs a qk_rope_head_dim of {MARKS} or more, not {rotary}")
    resolved = params.resolve_paged_decode(shape)
    if (shortest := min(resolved.get("kv_lens") or shape["kv_lens"])) < shape["q_len"]:
        raise ConfigError(
            f"q_len={shape['q_len']}, but the shortest request has a length of {shortest}. A length"
            " counts the new tokens too"
        )
    return resolved


def work(shape: Shape) -> Work:
    q_lens = [shape["q_len"]] * shape["batch"]
    return paged_work(absorbed(shape), q_lens, appended=sum(q_lens), v_in_k=True)


def allocate(site: Site) -> MlaDecodeProblem:
    return inputs.allocate_mla_decode(replace(site, shape=absorbed(site.shape)))


SCENARIO = Scenario(
    interface="mla_decode",
    geometry=("q_heads", "head_dim", "kv_lora_rank", "qk_rope_head_dim"),
    params={
        "batch": params.RAGGED_BATCH,
        "context": params.CONTEXT,
        "q_len": Param("count", "new tokens of each request", default=1, maximum=4),
        "spread": params.SPREAD,
        "kv_lens": params.KV_LENS,
        "page_size": replace(params.PAGING["page_size"], default=64),
        "page_order": params.PAGING["page_order"],
        "scale": replace(params.SCALE, opt_in=False),
        "kv_dtype": params.KV_DTYPE,
    },
    trace="kv_lens",
    decodes=True,
    resolve=resolve,
    lossy_tolerance=params.lossy_tolerance,
    work=work,
    allocate=allocate,
    fill=inputs.fill_paged,
    fill_bound=inputs.fill_paged_q,
    writes=appended,
    input_sets=PAGED.input_sets,
    reference=appending_reference,
)
