"""What attention a model of transformers really computes, seen in a forward pass without data."""

from collections import Counter

import torch
from transformers import AttentionInterface, AttentionMaskInterface, AutoModel

_FAR = 2**17  # a position past every window


def observe(config):
    """Counts the layers of each (q_heads, kv_heads, head_dim, v_head_dim, *variant)."""
    seen, masks = Counter(), {}

    def make_mask(batch_size, q_length, kv_length, mask_function, local_size=None, **_):
        mask = torch.zeros(batch_size, 1, q_length, kv_length, device="meta")
        masks[id(mask)] = mask, _locality(mask_function, local_size)
        return mask

    def attend(module, q, k, v, attention_mask, scaling=None, softcap=None, s_aux=None, **_):
        heads = (q.shape[1], k.shape[1], q.shape[3], v.shape[3])
        window, chunk = masks.get(id(attention_mask), (None, (None, None)))[1]
        scale = round(scaling or q.shape[3] ** -0.5, 9)
        seen[*heads, window, chunk, softcap, s_aux is not None, scale] += 1
        return q.new_empty(q.shape[0], q.shape[2], q.shape[1], v.shape[3]), None

    AttentionInterface.register("observed", attend)
    AttentionMaskInterface.register("observed", make_mask)
    with torch.device("meta"), torch.no_grad():
        model = AutoModel.from_config(config, attn_implementation="observed")
        model.set_experts_implementation("batched_mm")
        tokens = torch.zeros(1, 2, dtype=torch.long)
        model.eval()(tokens, attention_mask=None, use_cache=True)
    return seen


def _locality(sees, local_size):
    """(window, chunk). A window's keys are counted. A chunk's mask cannot run without data."""
    if any("chunk" in repr(cell.cell_contents) for cell in sees.__closure__ or ()):
        return None, local_size
    with torch.device("cpu"):
        zero = torch.tensor(0)
        keys = int(sees(zero, zero, torch.tensor(_FAR), torch.arange(_FAR + 1)).sum())
    return (keys if keys <= _FAR else None), None
