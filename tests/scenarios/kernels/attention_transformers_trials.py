"""Use the kernels through transformers. These run where those of attention_trials.py do."""

import torch
import transformers

from sweeper.scenarios.kernels.attention import register_with_transformers

TINY = {
    "vocab_size": 97,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "initializer_range": 0.2,  # sharp attention, so that a wrong key changes the tokens
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
MODELS = {
    "llama": {},
    "gemma2": {
        "sliding_window": 5,
        "attn_logit_softcapping": 2.0,
        "query_pre_attn_scalar": 40,
        "tie_word_embeddings": False,
    },
    "gpt_oss": {"sliding_window": 5, "num_local_experts": 1, "num_experts_per_tok": 1},
}


def model_of(device, kind):
    register_with_transformers()
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **TINY, **MODELS[kind])
    model = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="sweeper", experts_implementation="eager"
    )
    return model.to(device, torch.float16).eval()


def generated(device, kind, lengths, **how):
    """The new tokens and their logits, with our kernels and then with eager attention."""
    model, width = model_of(device, kind), max(lengths)
    mask = torch.arange(width) >= width - torch.tensor(lengths)[:, None]
    prompts = torch.randint(2, TINY["vocab_size"], mask.shape) * mask
    how |= {"max_new_tokens": 4, "return_dict_in_generate": True, "output_logits": True}
    results = []
    for name in "sweeper", "eager":
        model.set_attn_implementation(name)
        out = model.generate(prompts.to(device), attention_mask=mask.long().to(device), **how)
        results.append((out.sequences[:, width:].tolist(), torch.stack(out.logits).cpu()))
    return results


def under_mask(device, mask):
    """Our output and SDPA's, for a mask [B,1,Sq,Skv]."""
    register_with_transformers()
    torch.manual_seed(0)
    batch, _, tokens, keys = mask.shape
    like = {"dtype": torch.float16, "device": device}
    q, (k, v) = (
        torch.randn(batch, 4, tokens, 64, **like),
        torch.randn(2, batch, 2, keys, 64, **like),
    )
    out, _ = transformers.AttentionInterface()["sweeper"](None, q, k, v, mask.to(device))
    wide = (x.float().cpu() for x in (q, k, v))
    right = torch.nn.functional.scaled_dot_product_attention(*wide, mask, enable_gqa=True)
    return out.float().cpu(), right.transpose(1, 2)


def with_gradients(device):
    model_of(device, "llama")(torch.ones(1, 3, dtype=torch.long, device=device))
