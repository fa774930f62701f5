defaults: [{override /model: llama3_70b}]
summary: All-reduce, add the residual, and RMSNorm, as after a tensor-parallel layer
module: sweeper.scenarios.allreduce_rmsnorm:SCENARIO
baseline: split
nproc: 2
on_gpu:
  backends: [split, scatter_norm, triton, sglang, sglang_split, aiter, flashinfer, trtllm_allreduce]
on_cpu: {backends: [split, scatter_norm]}
presets:
  full:
    - {label: prefill, mode: eager, tokens: [2048, 8192, 16384]}
    - {label: decode, mode: graph, tokens: 1..16}
  small:
    - {label: prefill, mode: eager, tokens: 32}
    - {label: decode, mode: graph, tokens: 1}
