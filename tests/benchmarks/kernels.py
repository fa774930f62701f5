"""Our kernels against their peers, each peer at its best setting for each shape."""

import random
from collections import Counter
from statistics import geometric_mean

import sweeper
from sweeper.config.overrides import literal
from tests.benchmarks.random_shapes import EXPERIMENTS
from tests.benchmarks.sweeps import MODELS, seconds

BY_SHAPE = ["peers_decode", "peers_prefill", "peers_heads", "peers_serving", "peers_untuned"]
# Each experiment on a variant, and the peers of its table's last column.
VARIANTS = {
    "peers_fp8": "xqa|flashinfer",
    "random_fp8": "xqa|flashinfer",
    "peers_sinks": "xqa|flashinfer",
    "random_sinks": "xqa|flashinfer",
    "peers_mla": "flashinfer",
    "random_mla": "flashinfer",
    "peers_windows": "flash4|flashinfer|flex",
    "peers_mla_prefill": "flash3|flash4|sdpa_cudnn",
}


def ratios(out):
    for name in ["peers", *BY_SHAPE]:
        seconds(f"+experiment={name}", f"out={out / name}")
        (print_shapes if name in BY_SHAPE else print_means)(sweeper.load(out / name))


def random_shapes(out):
    for name in EXPERIMENTS:
        if f"random_{name}" not in VARIANTS:
            seconds(f"+experiment=random_{name}", f"out={out / name}")
            print_means(sweeper.load(out / name))


def variants(out):
    for name, peers in VARIANTS.items():
        seconds(f"+experiment={name}", f"out={out / name}")
        rows = sweeper.load(out / name)
        print_variant(name, rows, peers)
        if name.startswith("peers"):
            print_times(rows)


def orders(out):
    """`spread` puts the shortest request first, and some peers assign work in that order."""
    shapes = []
    for batch, context in (8, 4096), (32, 2048), (64, 1024):
        lengths = [context // 2 + context // 2 * index // (batch - 1) for index in range(batch)]
        shapes += [
            {"label": "shortest_first", "kv_lens": lengths},
            {"label": "longest_first", "kv_lens": lengths[::-1]},
            {"label": "shuffled", "kv_lens": random.Random(0).sample(lengths, batch)},
        ]
    backends = "backends=[triton,cudnn_paged_preappended,xqa_preappended,flashinfer_preappended]"
    words = ["scenario=paged_decode", MODELS, "page_size=16", backends]
    seconds(*words, f"shapes={literal(shapes)}", f"out={out}")
    print("| order | against the best peer | lowest | highest | the best peers |")
    for order, own in sweeper.load(out).groupby("label", sort=False):
        print(f"| {' | '.join([order, *summary(own)])} |")


def served(out):
    seconds("+experiment=served,served_fp8,served_mla", f"out={out}")
    print_served(sweeper.load(out))


def against_peers(rows):
    """For each shape, our time, the best peer's and FA3's. A peer may leave out the append."""
    for _, case in rows[rows.status == "ok"].groupby("shape_id", sort=False):
        times = case.set_index("backend").median_us
        peers = times.drop("triton", errors="ignore")
        if "triton" in times and len(peers):
            fa3 = peers.filter(like="flash3").min()
            yield case.iloc[0], times["triton"], peers.idxmin(), peers.min(), fa3


def print_means(rows):
    print("| scenario | against the best peer | lowest | highest | against FA3 | the best peers |")
    for scenario, own in rows.groupby("scenario", sort=False):
        to_fa3 = geometric_mean(fa3 / ours for _, ours, _, _, fa3 in against_peers(own))
        figures, winners = summary(own)
        print(f"| {scenario} | {figures} | {to_fa3:.2f}x | {winners} |")


def print_served(rows):
    print(
        "| model | layers | scenario | against the best peer | lowest | highest | the best peers |"
    )
    for names, own in rows.groupby(["model", "layer_group", "scenario"], sort=False):
        print(f"| {' | '.join([*names, *summary(own)])} |")


def print_variant(name, rows, peers):
    """Over all its rows, and over each kind of layer, if it has several."""
    print("| rows | against the best peer | lowest | highest | the best peers | the same of some |")
    kinds = rows.groupby(["model", "layer_group"], sort=False)
    parts = [(" ".join(names), own) for names, own in kinds] if len(kinds) > 1 else []
    for title, own in [(name, rows), *parts]:
        of_some, _ = summary(own[own.backend.str.match(f"triton|{peers}")])
        print(f"| {' | '.join([title, *summary(own), of_some])} |")


def summary(rows):
    """The mean, lowest and highest ratio to the best peer, and how often each peer was that."""
    _, ours, names, best, _ = zip(*against_peers(rows), strict=True)
    to_best = [peer / own for peer, own in zip(best, ours, strict=True)]
    figures = geometric_mean(to_best), min(to_best), max(to_best)
    winners = ", ".join(f"{name} ({count})" for name, count in Counter(names).most_common())
    return " | ".join(f"{one:.2f}x" for one in figures), winners


def print_times(rows):
    print("| model | layers | heads | shape | us |")
    for _, case in rows[rows.status == "ok"].groupby("shape_id", sort=False):
        row = case.iloc[0]
        times = ", ".join(f"{one.backend} {one.median_us:,.1f}" for one in case.itertuples())
        longest = row.q_len if row.scenario == "prefill" else max(row.kv_lens)
        shape = f"{row.batch} x {longest}"
        print(f"| {row.model} | {row.layer_group} | {row.q_heads} | {shape} | {times} |")


def print_shapes(rows):
    print("| scenario | shape | heads | ours | FA3 | the best peer | ratio |")
    for row, ours, name, best, fa3 in against_peers(rows):
        heads = f"{row.q_heads}/{row.kv_heads}/{row.head_dim}"
        shape = row.label if isinstance(row.label, str) else row.model
        times = f"{ours:,.1f} | {fa3:,.1f} | {best:,.1f} {name}"
        print(f"| {row.scenario} | {shape} | {heads} | {times} | {best / ours:.2f}x |")
