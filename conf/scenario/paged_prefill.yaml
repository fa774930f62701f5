summary: Ragged queries over a paged KV cache, for prompts, chunks and mixed batches
module: sweeper.scenarios.paged_prefill:SCENARIO
baseline: sdpa
on_gpu:
  l2: cold
  backends: [sdpa, sdpa_pregathered, triton, flashinfer, flashinfer_fa2, flash3]
on_cpu:
  preset: small
  backends: [sdpa, sdpa_pregathered, triton, flashinfer]
presets:
  full:
    - {batch: 1, q_len: [2048, 4096]}
    - {batch: 4, q_len: 1024}
    - {batch: 8, q_len: 512}
  small:
    - {batch: 1, q_len: 64}
    - {batch: 4, q_len: 16}
