summary: A sum over all ranks, which every rank receives
module: sweeper.scenarios.allreduce:SCENARIO
baseline: torch
dtype: fp16
nproc: 2
on_gpu:
  backends: [torch, triton, sglang, aiter, flashinfer, symm_two_shot, symm_multimem]
on_cpu: {backends: [torch, scatter_gather]}
presets:
  full:
    - {size: 32KiB..64MiB}
  small:
    - {size: [1KiB, 256KiB]}
