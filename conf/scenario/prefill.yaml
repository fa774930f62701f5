summary: Many query tokens for each request, over dense K and V
module: sweeper.scenarios.prefill:SCENARIO
baseline: sdpa
on_gpu:
  l2: cold
  backends: [sdpa, sdpa_flash, triton, flashinfer, flash3, flash4]
on_cpu:
  preset: small
  backends: [sdpa, sdpa_flash, triton, flashinfer]
presets:
  full:
    - {batch: 1, q_len: [2048, 4096]}
    - {batch: 4, q_len: 1024}
    - {batch: 8, q_len: 512}
  small:
    - {batch: 1, q_len: 64}
    - {batch: 4, q_len: 16}
