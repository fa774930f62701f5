"""Our kernels against their peers, each peer at its best setting for each shape."""

from statistics import geometric_mean

import sweeper
from tests.benchmarks.sweeps import seconds

FLASHINFER_ALONE = ["flashinfer_preappended", "flashinfer_cuda_cores"]
MATCHES = [  # scenario, page size, the peer's settings
    ("paged_decode", 1, FLASHINFER_ALONE),
    ("paged_decode", 16, FLASHINFER_ALONE),
    ("decode", None, ["sdpa_cudnn"]),
    ("paged_prefill", 1, ["flashinfer"]),
    ("prefill", None, ["sdpa_cudnn"]),
    *((scenario, None, ["flashinfer"]) for scenario in ("decode", "prefill")),
    *((scenario, None, ["astrai"]) for scenario in ("decode", "prefill")),
    *((scenario, 1, ["astrai"]) for scenario in ("paged_decode", "paged_prefill")),
]


def ratios(out):
    seconds("+experiment=reference", f"out={out}")
    print_ratios(sweeper.load(out))


def print_ratios(rows):
    print(
        "| `triton` in | against | geometric mean | lowest | highest | shapes |\n"
        + "|---" * 6
        + "|"
    )
    for scenario, page_size, peers in MATCHES:
        own = rows[(rows.scenario == scenario) & (rows.status == "ok")]
        own = own[own.page_size == page_size] if page_size else own
        times = own.pivot(index="shape_id", columns="backend", values="median_us")
        ratio = (times.reindex(columns=peers).min(axis=1) / times.get("triton")).dropna()
        name = scenario + (f", page size {page_size}" if page_size else "")
        figures = (geometric_mean(ratio), ratio.min(), ratio.max()) if len(ratio) else ()
        cells = " | ".join(f"{figure:.2f}x" for figure in figures) or "not measured | | "
        print(f"| {name} | {' or '.join(peers)} | {cells} | {len(ratio)} |")
