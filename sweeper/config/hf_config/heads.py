"""The heads of one layer. Nothing is guessed."""

from collections.abc import Callable

from sweeper.config.hf_config import families
from sweeper.config.hf_config.block import Q_HEADS, Block, Unsettled
from sweeper.errors import brief

KV_HEADS = (
    *("num_key_value_heads", "num_kv_heads", "n_kv_heads", "n_head_kv", "kv_n_heads"),
    *("num_attention_groups", "num_query_groups"),
)
HEAD_DIM = ("head_dim", "attention_head_dim", "kv_channels", "d_kv", "d_head", "dim_head")
_HIDDEN = ("hidden_size", "n_embd", "n_embed", "d_model", "dim")
_KV_SWITCHES = ("multi_query", "multi_query_attention", "multi_query_group_num")
_LATENT = ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim")
KEYS = {*Q_HEADS, *KV_HEADS, *HEAD_DIM, *_KV_SWITCHES, *_LATENT, "v_head_dim"}


def is_latent(block: Block) -> bool:
    return bool(block.get("kv_lora_rank"))


def q_heads(block: Block) -> int:
    if heads := block.count(*Q_HEADS):
        return heads
    raise Unsettled("it has no head count for the language model, but for a vision tower at most")


def hidden(block: Block) -> int:
    if width := block.count(*_HIDDEN):
        return width
    raise Unsettled("it has neither head_dim nor hidden_size")


def kv_heads(block: Block) -> int:
    if is_latent(block):  # K and V are expanded from the latent for every head
        return q_heads(block)
    if stated := _stated_kv_heads(block):
        return stated
    if families.OWN_KV_DEFAULT.search(block.family) and not block.keys.keys() & set(KV_HEADS):
        raise Unsettled(f"it leaves the KV heads to a default in the code of {brief(block.family)}")
    return q_heads(block)


def _stated_kv_heads(block: Block) -> int | None:
    if block.flag("new_decoder_architecture"):  # Falcon then ignores multi_query
        return block.count(*KV_HEADS) or q_heads(block)
    if block.flag("multi_query") or block.text("attn_type") == "multiquery_attention":
        return 1
    if block.flag("multi_query_attention"):  # ChatGLM
        heads = block.count("multi_query_group_num", *KV_HEADS)
    elif block.text("attn_type") == "grouped_query_attention":
        heads = block.count(*KV_HEADS)
    else:
        unshared = block.flag("multi_query") is False
        return block.count(*KV_HEADS) or (q_heads(block) if unshared else None)
    if not heads:
        raise Unsettled("it groups the queries, but does not say in how many groups")
    return heads


def head_dim(block: Block) -> int:
    if is_latent(block) or block.get("qk_nope_head_dim"):  # `head_dim` is then the rotary part
        if not (plain := block.count("qk_nope_head_dim")) or not block.get("v_head_dim"):
            raise Unsettled("it has latent attention (MLA), but no qk_nope_head_dim or v_head_dim")
        return plain + int(block.positive("qk_rope_head_dim") or 0)
    if stated := block.count(*HEAD_DIM):
        return stated
    heads, width = q_heads(block), hidden(block)
    if families.OWN_HEAD_DIM_DEFAULT.search(block.family):
        raise Unsettled(f"it leaves head_dim to a default in the code of {brief(block.family)}")
    if width % heads:
        raise Unsettled(f"it has no head_dim, and {heads} heads do not divide a width of {width}")
    return width // heads


READERS: dict[str, Callable[[Block], int]] = {
    "q_heads": q_heads,
    "kv_heads": kv_heads,
    "head_dim": head_dim,
}
