summary: Many query tokens for each request, over dense K and V
module: sweeper.scenarios.prefill:SCENARIO
backends: [sdpa, sdpa_flash, triton, flashinfer]
baseline: sdpa
on_gpu: {l2: cold}
on_cpu: {preset: small}
presets:
  full:
    - {batch: 1, q_len: [2048, 4096]}
    - {batch: 4, q_len: 1024}
    - {batch: 8, q_len: 512}
  small:
    - {batch: 1, q_len: 64}
    - {batch: 4, q_len: 16}
