"""The attention kernels compile for NVIDIA and AMD, fit in shared memory, and spill little.

`make test-tritons` runs this with the oldest and the newest Triton.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

pytest.importorskip("triton")

from tests.scenarios.kernels.attention_targets import resources

MOST_SPILLED_BYTES = 256  # docs/kernel-design.md lists the figures
FP8, FP16 = {"kv_dtype": "fp8"}, {"dtype": "fp16"}
GPT_OSS = {"heads": (8, 1, 64), "window": 128, "sinks": True}
GEMMA_2 = {"heads": (16, 8, 256), "window": 4096, "softcap": 50.0}
EVERYTHING = {"heads": (7, 1, 192, 128), "window": 1, "chunk": 99, "softcap": 9.0, "sinks": True}
MLA_16, MLA_128 = ({"heads": (heads, 1, 576, 512)} for heads in (16, 128))
SOME = [
    ("sm90", "paged_decode", GPT_OSS, "Hopper decode"),
    ("sm90", "paged_prefill", GPT_OSS, "Hopper prefill"),
    ("gfx942", "paged_prefill", GPT_OSS, "portable prefill"),
]
MORE = [
    ("sm90", "decode", {"heads": (71, 1, 64)} | FP16, "Hopper decode"),
    ("sm90", "decode", {"heads": (71, 1, 64), "window": 5} | FP16, "Hopper decode"),
    ("sm90", "paged_decode", {"heads": (28, 4, 128)}, "Hopper decode"),
    ("sm90", "paged_decode", {"heads": (28, 4, 128), "scale": 0.07}, "Hopper decode"),
    ("sm90", "paged_decode", {"heads": (8, 1, 128), "context": 9000}, "Hopper decode"),
    ("sm90", "decode", {"heads": (8, 1, 128), "context": 20}, "Hopper decode"),
    ("sm90", "paged_decode", {"heads": (8, 2, 32)}, "portable decode"),
    ("sm90", "paged_decode", {"heads": (8, 1, 128), "context": 9000} | FP8, "Hopper decode"),
    ("sm90", "paged_decode", {"heads": (64, 8, 128), "batch": 99} | FP8, "Hopper decode"),
    ("sm90", "paged_decode", GEMMA_2 | FP8 | FP16, "Hopper decode"),
    ("sm90", "paged_decode", EVERYTHING | FP8 | FP16, "portable decode"),
    ("sm90", "mla_decode", MLA_16, "Hopper MLA"),
    ("sm90", "mla_decode", MLA_128 | FP16 | {"q_len": 3, "page_size": 3}, "Hopper MLA"),
    ("sm90", "mla_decode", MLA_128 | FP8 | {"q_len": 3}, "portable decode"),
    ("sm90", "prefill", {"heads": (4, 4, 96), "q_len": 20} | FP16, "Hopper prefill"),
    ("sm90", "paged_prefill", {"heads": (28, 4, 128)}, "Hopper prefill"),
    ("sm90", "paged_prefill", {"heads": (28, 4, 128), "scale": 0.07}, "Hopper prefill"),
    ("sm90", "prefill", {"heads": (16, 8, 256)}, "Hopper prefill"),
    ("sm90", "paged_prefill", {"heads": (3, 3, 192)}, "Hopper prefill"),
    ("sm90", "paged_prefill", {"heads": (8, 1, 64), "sinks": True}, "Hopper prefill"),
    ("sm90", "prefill", {"heads": (16, 16, 192, 128)}, "Hopper prefill"),
    ("sm90", "paged_prefill", {"heads": (16, 16, 192, 128)}, "Hopper prefill"),
    ("sm90", "prefill", GEMMA_2 | {"window": 200}, "Hopper prefill"),
    ("sm90", "paged_prefill", EVERYTHING | FP8, "portable prefill"),
    ("sm89", "prefill", {"heads": (32, 8, 128)}, "portable prefill"),
    ("sm89", "mla_decode", MLA_128 | FP8, "portable decode"),
    ("gfx942", "paged_decode", {"heads": (71, 1, 64), "context": 9000}, "portable decode"),
    ("gfx942", "paged_decode", GEMMA_2 | FP8 | FP16, "portable decode"),
    ("gfx942", "mla_decode", MLA_128 | {"q_len": 2}, "portable decode"),
    ("gfx942", "prefill", {"heads": (16, 8, 256)}, "portable prefill"),
]


@pytest.fixture(scope="module")
def compiler():
    spawn = multiprocessing.get_context("spawn")
    with pytest.MonkeyPatch.context() as patch, ProcessPoolExecutor(1, spawn) as pool:
        patch.setenv("TRITON_DEFAULT_FP_FUSION", "0")  # as Triton's default is to become
        pool.submit(int).result()  # starts the process
        patch.undo()
        yield pool


@pytest.mark.parametrize(
    ("target", "scenario", "given", "path"),
    [*SOME, *(pytest.param(*case, marks=pytest.mark.slow) for case in MORE)],
    ids=str,
)
def test_compiles_within_shared_memory(compiler, target, scenario, given, path):
    compiled = compiler.submit(resources, target, scenario, **given).result()
    assert compiled.path == path
    assert 0 < compiled.shared_bytes <= compiled.room
    assert compiled.spilled_bytes <= MOST_SPILLED_BYTES
    assert compiled.fused
