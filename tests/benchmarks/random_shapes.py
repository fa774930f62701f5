"""Write the `random_*` experiments: seeded random shapes for some models at some `tp`.

Draw again with a new seed after any change to the kernels, so that none is tuned to its shapes:
`python -m tests.benchmarks.random_shapes SEED [NAME...]`.
"""

import argparse
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import yaml

CONF = Path(__file__).parents[2] / "conf"
MODELS = (
    *("llama2_7b", "llama3_8b", "llama3_70b", "llama3_405b"),
    *("llama4_scout", "glm4_5", "gpt_oss_120b", "gemma2_9b"),
)
TPS = (1, 2, 4, 8)
MOST_BYTES = 2 << 30  # of q, K and V
MOST_NEW_TOKENS = 8192  # in a server's step


def log_uniform(rng, low, high):
    return round(low * (high / low) ** rng.random())


# Each of these returns a shape, its query tokens and its keys.
def decode(rng, batch, length):
    return {"batch": batch, "context": length}, batch, batch * length


def longest_first(rng, batch, length):
    """A decode whose lengths lie as `spread` has them, in the order that FlashInfer's MLA needs."""
    kv_lens = [length - length * index // max(1, 2 * (batch - 1)) for index in range(batch)]
    return {"kv_lens": kv_lens}, batch, batch * length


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


def flash3(*splits, name="flash3"):
    """FA3 by its own rule, and with each of these numbers of splits."""
    fixed = {"name": "flash3_split", "prepare": name, "grid": {"num_splits": list(splits)}}
    return [name, fixed]


@dataclass
class Experiment:
    scenario: str
    make: Callable
    peers: list
    models: tuple = MODELS
    tps: tuple = TPS
    each: int = 1  # shapes for each model and tp
    keys: dict = field(default_factory=dict)


PAGED = {"page_size": 16}
XQA, FLASHINFER = "xqa_preappended", "flashinfer_preappended"
EXPERIMENTS = {
    "decode": Experiment("decode", decode, ["sdpa_cudnn", *flash3(1, 8, 32), "flash4"]),
    "paged_decode": Experiment(
        "paged_decode", decode, [XQA, FLASHINFER, "cudnn_paged_preappended"], keys=PAGED
    ),
    # Each split keeps the whole output in fp32, so long prompts have room for few.
    "prefill": Experiment("prefill", prefill, ["sdpa_cudnn", *flash3(1, 2), "flash4"]),
    "serving": Experiment(
        "paged_prefill",
        serving,
        ["flashinfer_fa2", "flashinfer_fa3", "flashinfer_batch", *flash3(1, 8, 32), "flash4"],
        keys=PAGED,
    ),
    "fp8": Experiment(
        "paged_decode",
        longest_first,
        [XQA, FLASHINFER, "flash3_preappended"],
        models=("llama3_70b", "qwen3_32b"),
        tps=(1, 8),
        each=5,
        keys=PAGED | {"kv_dtype": "fp8"},
    ),
    "sinks": Experiment(
        "paged_decode",
        longest_first,
        [XQA, FLASHINFER, "vllm_triton_preappended"],
        models=("gpt_oss_120b",),
        tps=(1, 8),
        each=10,
        keys=PAGED | {"layers": "all"},
    ),
    "mla": Experiment(
        "mla_decode",
        longest_first,
        [FLASHINFER, *flash3(1, 32, name="flash3_preappended"), "flashmla_preappended"],
        models=("deepseek_v3",),
        tps=(1, 8),
        each=10,
    ),
}


def draw(rng, experiment, model, tp):
    heads = yaml.safe_load((CONF / "model" / f"{model}.yaml").read_text())
    query_bytes = heads["q_heads"] // tp * heads["head_dim"] * 2
    key_bytes = max(1, heads["kv_heads"] // tp) * heads["head_dim"] * 4
    if experiment.scenario == "mla_decode":
        key_bytes = (heads["kv_lora_rank"] + heads["qk_rope_head_dim"]) * 2
        query_bytes = heads["q_heads"] // tp * key_bytes
    if experiment.keys.get("kv_dtype") == "fp8":
        key_bytes //= 2
    while True:
        sizes = log_uniform(rng, 1, 512), log_uniform(rng, 16, 128 << 10)
        shape, queries, keys = experiment.make(rng, *sizes)
        if queries * query_bytes + keys * key_bytes <= MOST_BYTES:
            return {"label": f"{model}_tp{tp}", **shape}


def as_yaml(name, seed):
    it, rng = EXPERIMENTS[name], random.Random(f"{name}/{seed}")
    places = product(it.models, it.tps, range(it.each))
    shapes = [draw(rng, it, model, tp) for model, tp, _ in places]
    where = f"in {it.scenario}, on {len(shapes)} random shapes (seed {seed})"
    params = {"scenario": it.scenario, "model": ",".join(it.models)}
    keys = {
        "summary": f"Ours against the peers {where}",
        "backends": ["triton", *it.peers],
        "baseline": "triton",
        **it.keys,
        "only": "${hydra:runtime.choices.model}_tp${tp}",
        "hydra": {"sweeper": {"params": params | {"tp": ",".join(map(str, it.tps))}}},
        "shapes": shapes,
    }
    text = yaml.safe_dump(keys, sort_keys=False, default_flow_style=None, width=96)
    return f"# @package _global_\n# Written by tests/benchmarks/random_shapes.py.\n{text}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(EXPERIMENTS)}; by default all")
    arguments = parser.parse_args()
    for name in arguments.names or EXPERIMENTS:
        (CONF / "experiment" / f"random_{name}.yaml").write_text(as_yaml(name, arguments.seed))
