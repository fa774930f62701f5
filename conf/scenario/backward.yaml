summary: The backward pass of dense attention, which gives dq, dk and dv
module: sweeper.scenarios.backward:SCENARIO
baseline: sdpa
timing: {iterations: 8}  # as in training, calls follow each other with no pause
on_gpu:
  backends: [sdpa, sdpa_cudnn, sdpa_flash, flash3, flash4]
on_cpu:
  preset: small
  backends: [sdpa, sdpa_math]
presets:
  full:
    - {batch: 1, q_len: [4096, 16384]}
    - {batch: 8, q_len: 2048}
  small:
    - {batch: 1, q_len: 64}
    - {batch: 4, q_len: 16}
