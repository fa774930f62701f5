"""Our kernels against their peers, each peer at its best setting for each shape."""

from collections import Counter
from statistics import geometric_mean

import sweeper
from tests.benchmarks.sweeps import seconds

BY_SHAPE = ["peers_decode", "peers_prefill", "peers_serving", "peers_untuned"]


def ratios(out):
    for name in ["peers", *BY_SHAPE]:
        seconds(f"+experiment={name}", f"out={out / name}")
        (print_shapes if name in BY_SHAPE else print_means)(sweeper.load(out / name))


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
        _, ours, names, best, fa3 = zip(*against_peers(own), strict=True)
        to_best, to_fa3 = ([t / o for t, o in zip(ts, ours, strict=True)] for ts in (best, fa3))
        figures = geometric_mean(to_best), min(to_best), max(to_best), geometric_mean(to_fa3)
        winners = ", ".join(f"{name} ({count})" for name, count in Counter(names).most_common())
        print(f"| {scenario} | {' | '.join(f'{one:.2f}x' for one in figures)} | {winners} |")


def print_shapes(rows):
    print("| scenario | shape | heads | ours | FA3 | the best peer | ratio |")
    for row, ours, name, best, fa3 in against_peers(rows):
        heads = f"{row.q_heads}/{row.kv_heads}/{row.head_dim}"
        shape = row.label if isinstance(row.label, str) else row.model
        times = f"{ours:,.1f} | {fa3:,.1f} | {best:,.1f} {name}"
        print(f"| {row.scenario} | {shape} | {heads} | {times} | {best / ours:.2f}x |")
