"""Write the `random_*` experiments: one shape for each of eight models at each of four `tp`.

Draw again with a new seed after any change to the kernels, so that none is tuned to its shapes:
`python -m tests.benchmarks.random_shapes SEED`.
"""

import argparse
import random
from itertools import product
from pathlib import Path

import yaml

CONF = Path(__file__).parents[2] / "conf"
MODELS = [
    *("llama2_7b", "llama3_8b", "llama3_70b", "llama3_405b"),
    *("llama4_scout", "glm4_5", "gpt_oss_120b", "gemma2_9b"),
]
TPS = [1, 2, 4, 8]
MOST_BYTES = 2 << 30  # of q, K and V
MOST_NEW_TOKENS = 8192  # in a server's step


def log_uniform(rng, low, high):
    return round(low * (high / low) ** rng.random())


# Each of these returns a shape, its query tokens and its keys.
def decode(rng, batch, length):
    return {"batch": batch, "context": length}, batch, batch * length


def prefill(rng, batch, length):
    return {"batch": batch, "q_len": length}, batch * length, batch * length


def serving(rng, batch, length):
    """Drafts to verify, decodes with a chunk, or prompts. The longest has `length` keys."""
    kv_lens = [length, *(log_uniform(rng, 16, length) for _ in range(batch - 1))]
    rng.shuffle(kv_lens)
    kind = rng.choice(["speculative", "mixed", "prompts"])
    if kind == "speculative":
        wanted = [rng.randint(2, 8)] * batch
    elif kind == "mixed":
        wanted = [1] * (batch - 1) + [log_uniform(rng, 16, 2048)]
    else:
        wanted = [MOST_NEW_TOKENS // batch] * batch
    q_lens = list(map(min, wanted, kv_lens))
    return {"q_lens": q_lens, "kv_lens": kv_lens}, sum(q_lens), sum(kv_lens)


def flash3(*splits):
    """FA3 by its own rule, and with each of these numbers of splits."""
    fixed = {"name": "flash3_split", "prepare": "flash3", "grid": {"num_splits": list(splits)}}
    return ["flash3", fixed]


# An experiment's scenario, its way to draw, and the peers.
EXPERIMENTS = {
    "decode": ("decode", decode, ["sdpa_cudnn", *flash3(1, 8, 32), "flash4"]),
    "paged_decode": (
        "paged_decode",
        decode,
        ["xqa_preappended", "flashinfer_preappended", "cudnn_paged_preappended"],
    ),
    # Each split keeps the whole output in fp32, so long prompts have room for few.
    "prefill": ("prefill", prefill, ["sdpa_cudnn", *flash3(1, 2), "flash4"]),
    "serving": (
        "paged_prefill",
        serving,
        ["flashinfer_fa2", "flashinfer_fa3", "flashinfer_batch", *flash3(1, 8, 32), "flash4"],
    ),
}


def draw(rng, make, model, tp):
    heads = yaml.safe_load((CONF / "model" / f"{model}.yaml").read_text())
    q_heads, kv_heads = heads["q_heads"] // tp, max(1, heads["kv_heads"] // tp)
    while True:
        shape, queries, keys = make(rng, log_uniform(rng, 1, 512), log_uniform(rng, 16, 128 << 10))
        if (queries * q_heads + 2 * keys * kv_heads) * heads["head_dim"] * 2 <= MOST_BYTES:
            return {"label": f"{model}_tp{tp}", **shape}


def experiment(name, seed):
    scenario, make, peers = EXPERIMENTS[name]
    rng = random.Random(f"{name}/{seed}")
    keys = {
        "summary": f"Ours against the peers in {scenario}, on 32 random shapes (seed {seed})",
        "backends": ["triton", *peers],
        "baseline": "triton",
        **({"page_size": 16} if "paged" in scenario else {}),
        "only": "${hydra:runtime.choices.model}_tp${tp}",
    }
    params = {"scenario": scenario, "model": ",".join(MODELS), "tp": ",".join(map(str, TPS))}
    keys["hydra"] = {"sweeper": {"params": params}}
    keys["shapes"] = [draw(rng, make, model, tp) for model, tp in product(MODELS, TPS)]
    text = yaml.safe_dump(keys, sort_keys=False, default_flow_style=None, width=96)
    return f"# @package _global_\n# Written by tests/benchmarks/random_shapes.py.\n{text}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    seed = parser.parse_args().seed
    for name in EXPERIMENTS:
        (CONF / "experiment" / f"random_{name}.yaml").write_text(experiment(name, seed))
