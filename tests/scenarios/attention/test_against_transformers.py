"""The reference against transformers' own eager attention, in each layer of tiny random models."""

import math
import random
import sys
from dataclasses import replace

import pytest
import torch

from sweeper.scenarios.attention import reference
from sweeper.scenarios.attention.paging import slots_of
from sweeper.scenarios.attention.problems import DenseProblem
from tests.scenarios.attention.support import case, worst_row

transformers = pytest.importorskip("transformers")

LAYERS = 6
TINY = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": LAYERS}
TINY |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def heads(rng):
    kv_heads = rng.randint(1, 3)
    return {
        "num_attention_heads": kv_heads * rng.randint(1, 4),
        "num_key_value_heads": kv_heads,
        "head_dim": rng.choice([8, 16, 24]),
    }


# Each of these returns a config, and the variant of each layer as the model's makers describe it.


def gpt_oss(rng):
    window = rng.randint(1, 20)
    experts = {"num_local_experts": 2, "num_experts_per_tok": 1}
    config = transformers.GptOssConfig(**TINY, **heads(rng), **experts, sliding_window=window)
    return config, [{"window": window}, {}] * 3


def gemma2(rng):
    window, cap, scalar = rng.randint(1, 20), rng.choice([2.0, 50.0]), rng.randint(4, 40)
    config = transformers.Gemma2Config(
        **TINY | heads(rng) | {"hidden_size": 72},
        sliding_window=window,
        attn_logit_softcapping=cap,
        query_pre_attn_scalar=scalar,
    )
    full = {"softcap": cap, "scale": scalar**-0.5}
    return config, [full | {"window": window}, full] * 3


def gemma3(rng):
    window, scalar = rng.randint(1, 20), rng.randint(4, 40)
    config = transformers.Gemma3TextConfig(
        **TINY | heads(rng) | {"hidden_size": 72},
        sliding_window=window,
        query_pre_attn_scalar=scalar,
    )
    full = {"scale": scalar**-0.5}
    return config, [full | {"window": window}] * 5 + [full]


def llama4(rng):
    chunk = rng.randint(1, 20)
    mlp = {"num_local_experts": 2, "intermediate_size_mlp": 16}
    config = transformers.Llama4TextConfig(**TINY, **heads(rng), **mlp, attention_chunk_size=chunk)
    return config, [{"chunk": chunk} if (layer + 1) % 4 else {} for layer in range(LAYERS)]


def deepseek_v3(rng):
    count, nope, factor = rng.randint(1, 5), rng.choice([8, 16]), rng.choice([4.0, 40.0])
    yarn = {"rope_type": "yarn", "factor": factor, "mscale": 1.0, "mscale_all_dim": 1.0}
    config = transformers.DeepseekV3Config(
        **TINY | {"num_attention_heads": count, "num_key_value_heads": count},
        **{"qk_nope_head_dim": nope, "qk_rope_head_dim": 4, "v_head_dim": rng.choice([6, 16])},
        **{"kv_lora_rank": rng.choice([12, 32]), "q_lora_rank": 16, "first_k_dense_replace": 9},
        rope_parameters=yarn | {"rope_theta": 1e4, "original_max_position_embeddings": 4096},
        max_position_embeddings=int(4096 * factor),
    )
    return config, [{"scale": (nope + 4) ** -0.5 * (1 + 0.1 * math.log(factor)) ** 2}] * LAYERS


def layers_of(config, seed, monkeypatch):
    """Each layer's module, q, k, v and output, as [B,S,H,D], in one pass over random tokens."""
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for weight in model.float().eval().requires_grad_(False).parameters():
        weight.normal_(std=0.5)  # with the usual small weights, all keys would count alike
    source, seen = sys.modules[type(model).__module__], []
    eager = source.eager_attention_forward

    def recorded(module, q, k, v, *others, **keywords):
        result = eager(module, q, k, v, *others, **keywords)
        seen.append((module, *(x.transpose(1, 2) for x in (q, k, v)), result[0]))
        return result

    monkeypatch.setattr(source, "eager_attention_forward", recorded)
    model(torch.randint(3, 50, (2, 45)), use_cache=False)
    return seen


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("family", [gpt_oss, gemma2, gemma3, llama4, deepseek_v3])
def test_each_layer_in_prefill_and_in_decode(family, seed, monkeypatch):
    rng = random.Random(seed)
    config, variants = family(rng)
    layers = layers_of(config, seed, monkeypatch)
    for (module, q, k, v, out), variant in zip(layers, variants, strict=True):
        whole = DenseProblem(q, k, v, True, sinks=getattr(module, "sinks", None), **variant)
        assert error(whole, out) < 1e-4
        end, count = rng.randint(5, 45), rng.choice([1, 5])
        last = replace(whole, q=q[:, end - count : end], k=k[:, :end], v=v[:, :end])
        assert error(replace(last, causal=count > 1), out[:, end - count : end]) < 1e-4


def error(problem, right):
    return worst_row(reference.attend_dense(problem, torch.arange(problem.q.shape[1])), right)


@pytest.mark.parametrize("seed", range(4))
def test_absorbed_decode_is_the_models_attention(seed, monkeypatch):
    rng = random.Random(seed)
    config, (variant, *_) = deepseek_v3(rng)
    module, q, k, v, out = layers_of(config, seed, monkeypatch)[0]
    nope, rank, count = config.qk_nope_head_dim, config.kv_lora_rank, rng.randint(1, 4)
    up = module.kv_b_proj.weight.view(q.shape[2], -1, rank)  # [H,nope+Dv,rank]
    # Any latent that expands to this K and V will do.
    expanded = torch.cat([k[..., :nope], v], dim=-1).flatten(2).double()
    latent = (expanded @ up.flatten(0, 1).double().pinverse().T).float()
    cached = torch.cat([latent, k[:, :, 0, nope:]], dim=-1)

    given = {"kv_lens": [45, 45], "q_len": count, "page_size": 7, "dtype": "fp32", **variant}
    built = case("mla_decode", heads=(q.shape[2], 1, rank + 4, rank), **given)
    p, q = built.problem, q[:, -count:]
    p.q.copy_(
        torch.cat([torch.einsum("bshn,hnr->bshr", q[..., :nope], up[:, :nope]), q[..., nope:]], -1)
    )
    slots = slots_of(p, torch.arange(2)[:, None], torch.arange(45 - count))
    p.kv_cache.flatten(0, 1)[slots] = cached[:, :-count]
    p.new_kv.copy_(cached[:, -count:])
    projected = torch.einsum("bshr,hvr->bshv", built.reference().values, up[:, nope:])
    assert worst_row(projected, out[:, -count:]) < 1e-4
