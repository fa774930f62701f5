defaults: [{override /model: deepseek_v3}]
summary: One decoding step of absorbed latent attention over a paged cache, append included
module: sweeper.scenarios.mla_decode:SCENARIO
baseline: sdpa
on_gpu:
  l2: cold
  backends: [sdpa, triton, flashinfer, flash3, flashmla]
on_cpu:
  preset: small
  backends: [sdpa, sdpa_pregathered, triton, flashinfer]
presets:
  full:
    - {batch: [1, 8], context: 4096}
    - {batch: 32, context: 2048}
    - {batch: 64, context: 1024}
  small:
    - {batch: [1, 4], context: 64}
